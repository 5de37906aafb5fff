// Operators that make a tensor of given sizes, or of another tensor's: constants, ranges and draws.
//
// Most are composites of `empty` and a fill in libtorch. A rule of their own makes them one call,
// and keeps a symbolic size symbolic.

#include <ATen/native/RangeUtils.h>

#include <cmath>

#include "meta_kernels/cuda/sorting.h"
#include "meta_kernels/distribution.h"
#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

ScalarType default_dtype() { return c10::get_default_dtype_as_scalartype(); }

ScalarType requested_dtype(const Call& call, ScalarType otherwise) {
  return call.has_out() ? call.out().scalar_type() : call.dtype().value_or(otherwise);
}

// The dtype that a Python number has as a tensor.
ScalarType dtype_for(const c10::Scalar& number) { return result_type({number}); }

Spec sized(const Call& call, ShapeRef sizes, ScalarType otherwise) {
  for (const SymInt& size : sizes) {
    TORCH_CHECK(size >= 0, call.name(), ": Trying to create tensor with negative dimension ", size,
                ": ", sizes);
  }
  return dense(sizes, requested_dtype(call, otherwise));
}

// Sized by `size`, or like `self`. The `new_` family has both, and takes only the dtype of `self`.
Spec blank(const Call& call) {
  const Tensor& self = call.tensor("self");
  if (!call.has("size")) {
    return like(self, call.dtype(), call.memory_format().value_or(MemoryFormat::Preserve));
  }
  return sized(call, call.sizes("size"), self.defined() ? self.scalar_type() : default_dtype());
}

Spec full(const Call& call) {
  const c10::Scalar value = call.scalar("fill_value");
  Spec spec = call.has("self") ? blank(call) : sized(call, call.sizes("size"), dtype_for(value));
  check_fill_value(call, value, spec.sizes, spec.dtype);
  return spec;
}

Spec scalar_tensor(const Call& call) {
  Spec spec = sized(call, {}, default_dtype());
  check_fill_value(call, call.scalar("s"), spec.sizes, spec.dtype);
  return spec;
}

Spec real_draws(const Call& call) {
  Spec spec = blank(call);
  const bool uniform = !call.name().starts_with("randn");
  if (uniform) check_dtype(call, spec.dtype, continuous_dtypes());  // even if nothing is drawn
  check_drawable(call, spec.sizes, spec.dtype, continuous_dtypes());
  return spec;
}

Spec integer_draws(const Call& call) {
  Spec spec = call.has("self") ? blank(call) : sized(call, call.sizes("size"), c10::kLong);
  if (call.is_tensor("high")) {
    const Tensor& high = call.tensor("high");
    TORCH_CHECK(high.dim() == 0 && high.is_cpu(), call.name(),
                ": high must be a scalar tensor and on CPU");
    check_integer_range(call, 0, 1, spec.dtype);
  } else {
    check_integer_range(call, call.has("low") ? call.size("low") : 0, call.size("high"),
                        spec.dtype);
  }
  return spec;
}

Spec randperm(const Call& call) {
  const SymInt count = call.size("n");
  Spec spec = sized(call, {count}, c10::kLong);
  check_dtype(call, spec.dtype, kReals);
  if (const std::optional<int64_t> known = count.maybe_as_int(); known > 0) {
    check_fits(*known - 1, spec.dtype);
    TORCH_CHECK(spec.dtype != c10::kHalf || *known <= 2049, call.name(),
                ": n cannot be greater than 2049 for Half type.");
    TORCH_CHECK(spec.dtype != c10::kFloat || *known <= (1 << 24) + 1, call.name(),
                ": n cannot be greater than 2^24+1 for Float type.");
  }
  return spec;
}

struct Range {
  explicit Range(const Call& call)
      : start(call.has("start") ? call.scalar("start") : 0),
        end(call.scalar("end")),
        step(call.has("step") ? call.scalar("step") : 1) {}

  template <typename Test>
  bool any(Test test) const {
    return std::invoke(test, start) || std::invoke(test, end) || std::invoke(test, step);
  }
  bool is_integral() const { return !any(&c10::Scalar::isFloatingPoint) && !is_complex(); }
  bool is_complex() const { return any(&c10::Scalar::isComplex); }

  c10::Scalar start, end, step;
};

template <typename Number>
void check_direction(const Call& call, const Number& span, const Number& step) {
  TORCH_CHECK(step != 0, call.name(), ": step must be nonzero");
  TORCH_CHECK(step > 0 ? span >= 0 : span <= 0, call.name(),
              ": upper bound and lower bound inconsistent with step sign");
}

SymInt whole_number(const c10::Scalar& number) {
  return number.isSymInt() ? number.toSymInt() : SymInt(number.toLong());
}

SymInt whole_steps(const Call& call, const Range& range) {
  SymInt span = whole_number(range.end) - whole_number(range.start);
  const SymInt step = whole_number(range.step);
  check_direction(call, span, step);
  if (step.maybe_as_int() == 1) return span;
  return step > 0 ? (span + step - 1) / step : (-span - step - 1) / -step;
}

// How many steps lead from `start` to `end`, as a fraction.
double real_steps(const Call& call, const Range& range) {
  const double start = range.start.toDouble();
  const double end = range.end.toDouble();
  const double step = range.step.toDouble();
  TORCH_CHECK(std::isfinite(start) && std::isfinite(end) && std::isfinite(step), call.name(),
              ": unsupported range: ", start, " -> ", end, " by ", step);
  check_direction(call, end - start, step);
  const double steps = (end - start) / step;
  TORCH_CHECK(steps < static_cast<double>(std::numeric_limits<int64_t>::max()), call.name(),
              ": invalid size, possible overflow?");
  return steps;
}

Results arange(const Call& call) {
  const Range range(call);
  if (range.is_complex()) return Results::from_libtorch();
  const ScalarType dtype =
      requested_dtype(call, range.is_integral() ? c10::kLong : default_dtype());
  check_dtype(call, dtype, kNumbers);
  // For int64, older releases of libtorch first cut the three numbers to integers.
  static const bool truncates = at::native::compute_arange_size<int64_t>(0, 1.5, 1) == 1;
  if (dtype == c10::kLong ? range.is_integral() || truncates
                          : range.is_integral() && range.any(&c10::Scalar::isSymbolic)) {
    return dense({whole_steps(call, range)}, dtype);
  }
  return dense({static_cast<int64_t>(std::ceil(real_steps(call, range)))}, dtype);
}

Results inclusive_range(const Call& call) {
  const ScalarType dtype = call.out().scalar_type();
  check_dtype(call, dtype, kReals);
  return dense({static_cast<int64_t>(real_steps(call, Range(call))) + 1}, dtype);
}

// `linspace` and `logspace`. Their ends may be tensors, whose values no size depends on.
Spec evenly_spaced(const Call& call) {
  bool complex = false;
  for (const char* end : {"start", "end"}) {
    TORCH_CHECK(!call.is_tensor(end) || call.tensor(end).dim() == 0, call.name(),
                " only supports 0-dimensional start and end tensors");
    complex = complex || c10::isComplexType(dtype_of(call, end));
  }
  const SymInt steps = call.size("steps");
  TORCH_CHECK(steps >= 0, call.name(), ": number of steps must be non-negative");
  Spec spec = sized(call, {steps}, complex ? c10::toComplexType(default_dtype()) : default_dtype());
  TORCH_CHECK(!complex || c10::isComplexType(spec.dtype), call.name(),
              ": complex ends need a complex dtype, but got ", spec.dtype);
  if (steps > 1) check_dtype(call, spec.dtype, kNumbers);
  return spec;
}

Spec eye(const Call& call) {
  const SymInt rows = call.size("n");
  const SymInt columns = call.has("m") ? call.size("m") : rows;
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  return sized(call, {rows, columns}, default_dtype());
}

// The number of elements on and below a diagonal.
int64_t lower_triangle(int64_t rows, int64_t columns, int64_t offset) {
  // Within a corner of the matrix, rows hold 1, 2, 3... elements.
  const auto corner = [](int64_t side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  offset = std::clamp(offset, -rows, columns);
  return corner(rows + offset) - corner(offset) - corner(rows + offset - columns);
}

Spec triangle_indices(const Call& call) {
  constexpr int64_t kMaxSide = int64_t{1} << 30;  // so that no count overflows
  const int64_t rows = call.integer("row");
  const int64_t columns = call.integer("col");
  const int64_t offset = std::max(call.integer("offset"), -2 * kMaxSide);
  TORCH_CHECK(rows >= 0 && columns >= 0 && rows <= kMaxSide && columns <= kMaxSide, call.name(),
              ": row and col must be non-negative and at most 2^30, got ", rows, " and ", columns);
  const int64_t count = call.name() == "tril_indices" ? lower_triangle(rows, columns, offset)
                                                      : lower_triangle(columns, rows, -offset);
  Spec spec = sized(call, {2, count}, c10::kLong);
  if (count > 0 || !call.on_cuda()) check_dtype(call, spec.dtype, Dtypes(c10::kInt) | c10::kLong);
  return spec;
}

// Unlike the other windows, libtorch's composite launches a kernel of its own.
Spec kaiser_window(const Call& call) {
  Spec spec = sized(call, {call.size("window_length")}, default_dtype());
  check_dtype(call, spec.dtype, kFloats);
  return spec;
}

const Rules kFactoryRules = {
    {"zeros zeros_like new_zeros ones ones_like new_ones", blank, kFills},
    {"full full_like new_full", full, kFills},
    {"_efficientzerotensor", kOwnKernel, kFills},
    {"scalar_tensor", scalar_tensor},
    {"rand rand_like randn randn_like", real_draws, kEvenDraws},
    {"randint randint_like",
     integer_draws,
     {.values = Values::kIntegerDraws, .ignores_self = true, .draws_evenly = true}},
    {"randperm", randperm, {.values = Values::kIntegerDraws}, cuda::randperm},
    {"arange", arange},
    {"range.out", inclusive_range},
    {"linspace logspace", evenly_spaced, reads("start end")},
    {"eye", eye},
    {"tril_indices triu_indices", triangle_indices},
    {"kaiser_window", kaiser_window},
};

}  // namespace
}  // namespace fake_tensor::meta
