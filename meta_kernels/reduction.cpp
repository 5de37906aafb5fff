// Reductions and scans. Their outputs are contiguous whatever the input's layout.

#include <ATen/OpMathType.h>

#include <bitset>

#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

constexpr int64_t kMaxRank = 64;
using DimSet = std::bitset<kMaxRank>;

// No dimension at all stands for every dimension.
DimSet reduced_dims(const Call& call) {
  const int64_t rank = call.self().dim();
  TORCH_CHECK(rank <= kMaxRank, call.name(), ": only tensors with up to ", kMaxRank,
              " dims are supported");
  DimSet dims;
  for (const int64_t given : call.integers("dim")) {
    const int64_t dim = wrap_dim(given, rank);
    TORCH_CHECK(!dims[dim], call.name(), ": dim ", dim,
                " appears multiple times in the list of dims");
    dims.set(dim);
  }
  return dims.none() ? ~dims : dims;
}

Spec reduced(const Call& call, ScalarType dtype) {
  const ShapeRef input = call.self().sym_sizes();
  const DimSet dims = reduced_dims(call);
  const bool keep = call.flag("keepdim");
  Shape sizes;
  for (size_t dim = 0; dim < input.size(); ++dim) {
    if (!dims[dim]) {
      sizes.push_back(input[dim]);
    } else if (keep) {
      sizes.emplace_back(1);
    }
  }
  return dense(sizes, dtype);
}

// For reductions such as `max`, which have no answer for zero elements.
void check_not_empty(const Call& call) {
  const Tensor& self = call.self();
  const c10::DimVector dims = call.integers("dim");
  TORCH_CHECK(!dims.empty() || self.sym_numel() != 0, call.name(),
              "(): Expected reduction dim to be specified for input.numel() == 0.");
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(given, self.dim());
    TORCH_CHECK_INDEX(self.dim() == 0 || self.sym_size(dim) != 0, call.name(),
                      "(): Expected reduction dim ", dim, " to have non-zero size.");
  }
}

// Reductions of nothing fill their output, and never reach the kernel that would refuse the dtype.
void check_kernel(const Call& call, ScalarType dtype, Support support) {
  if (call.self().sym_numel().maybe_as_int() != 0) check_dtype(call, dtype, support);
}

// The `dtype` argument, else that of `out=`, else the input's with integers widened.
ScalarType accumulated_dtype(const Call& call) {
  if (const std::optional<ScalarType> dtype = call.dtype()) return *dtype;
  if (call.has_out()) return call.out().scalar_type();
  const ScalarType dtype = call.self().scalar_type();
  return is_integer(dtype) ? c10::kLong : dtype;
}

Rule accumulation(Support support) {
  return [support](const Call& call) {
    Spec spec = reduced(call, accumulated_dtype(call));
    check_kernel(call, spec.dtype, support);
    return spec;
  };
}

Results nansum(const Call& call) {
  TORCH_CHECK(call.on_cuda() || !call.self().is_complex(),
              "nansum on CPU does not support complex inputs");
  // `nansum` is a plain sum if the input, or the `dtype` that it is converted to, cannot hold NaN.
  const bool plain = !call.self().is_floating_point() || call.has("dtype");
  const Dtypes dtypes = plain ? kStandard : kFloats;
  return accumulation(and_cuda_complex_half(dtypes))(call);
}

Results mean(const Call& call) {
  const ScalarType dtype = call.dtype().value_or(call.self().scalar_type());
  TORCH_CHECK(c10::isFloatingType(dtype) || c10::isComplexType(dtype),
              "mean(): could not infer output dtype. ", call.has("dtype") ? "Optional" : "Input",
              " dtype must be either a floating point or complex dtype. Got: ", dtype);
  return accumulation(and_cuda_complex_half(kInexact))(call);
}

Spec extremum(const Call& call) {
  check_not_empty(call);
  TORCH_CHECK(!call.self().is_complex(), call.name(), "(): does not support complex input");
  check_kernel(call, call.self().scalar_type(), kOrdered);
  return reduced(call, call.self().scalar_type());
}

Results max_or_min(const Call& call) {
  if (call.has("dim")) return {extremum(call), reduced(call, c10::kLong)};
  return call.on_cuda() ? extremum(call) : extremum(call).castable();
}

Results aminmax(const Call& call) {
  TORCH_CHECK_VALUE(!call.has_out() || !call.out(0).is_same(call.out(1)),
                    "aminmax(): the `min` and `max` out= tensors must not overlap.");
  const Spec spec = extremum(call);
  return {spec, spec};
}

Results arg_extremum(const Call& call) {
  TORCH_CHECK_INDEX(call.has("dim") || call.self().sym_numel() != 0, call.name(),
                    "(): Expected reduction dim to be specified for input.numel() == 0.");
  check_not_empty(call);
  check_dtype(call, call.self().scalar_type(), kReals);
  return reduced(call, c10::kLong);
}

Results all_or_any(const Call& call) {
  // uint8 was the dtype of masks before there was bool.
  const Tensor& model = call.has_out() ? call.out() : call.self();
  const ScalarType dtype = model.scalar_type() == c10::kByte ? c10::kByte : c10::kBool;
  const bool over_nothing = call.has("dim") && call.integers("dim").empty();
  return over_nothing ? dense(call.self().sym_sizes(), dtype) : reduced(call, dtype);
}

Results count_nonzero(const Call& call) { return reduced(call, c10::kLong); }

Results hash_tensor(const Call& call) {
  TORCH_CHECK(call.integer("mode") == 0, "Unknown hash_tensor mode: ", call.integer("mode"));
  check_not_empty(call);
  check_kernel(call, call.self().scalar_type(), kOrdered);
  return reduced(call, c10::kUInt64);
}

void check_inexact(const Call& call, ScalarType dtype) {
  TORCH_CHECK(c10::isFloatingType(dtype) || c10::isComplexType(dtype), call.name(),
              ": Expected a floating point or complex dtype. Got ", dtype);
}

Spec deviation(const Call& call) {
  const ScalarType dtype = call.self().scalar_type();
  check_inexact(call, dtype);
  Spec spec = reduced(call, c10::toRealValueType(dtype));
  check_kernel(call, spec.dtype, kFloats);
  return std::move(spec).castable();
}

Results deviation_and_mean(const Call& call) {
  return {deviation(call), reduced(call, call.self().scalar_type())};
}

constexpr int kOrder = 1;  // the position of `p` or `ord`

Spec sum_of_powers(const Call& call) {
  const ScalarType dtype = call.dtype().value_or(call.self().scalar_type());
  TORCH_CHECK(!call.has(kOrder) || !call.scalar(kOrder).isComplex(), call.name(),
              ": Expected a non-complex scalar as the order of norm.");
  check_kernel(call, dtype, kInexact | c10::kComplexHalf);
  return reduced(call, c10::toRealValueType(dtype));
}

Results vector_norm(const Call& call) {
  const ScalarType input = call.self().scalar_type();
  const ScalarType dtype = call.dtype().value_or(input);
  check_inexact(call, input);
  TORCH_CHECK(c10::isComplexType(dtype) == c10::isComplexType(input) &&
                  c10::promoteTypes(input, dtype) == dtype,
              call.name(), ": the dtype of the input (", input,
              ") should be convertible without narrowing to the specified dtype (", dtype, ")");
  Spec spec = sum_of_powers(call);
  const double order = call.has(kOrder) ? call.real(kOrder) : 2;
  if (order < 0 || std::isinf(order)) check_not_empty(call);
  return spec;
}

// The older spelling allocates an output of `dtype`, which a norm then cannot write if complex.
Results norm(const Call& call) {
  TORCH_CHECK(call.has_out() || !c10::isComplexType(call.dtype().value_or(c10::kFloat)),
              "norm: Expected a real dtype, but got ", *call.dtype());
  return vector_norm(call);
}

Results renorm(const Call& call) {
  const Tensor& self = call.self();
  TORCH_CHECK(call.real("p") > 0, "renorm: non-positive-norm not supported");
  TORCH_CHECK(call.real("maxnorm") >= 0, "renorm: expected maxnorm to be >= 0 but got ",
              call.real("maxnorm"));
  TORCH_CHECK(self.dim() > 1, "renorm: input needs at least 2 dimensions, got ", self.dim());
  const int64_t kept = wrap_dim(call.integer("dim"), self.dim());
  for (int64_t dim = 0; dim < self.dim() && std::isinf(call.real("p")); ++dim) {
    TORCH_CHECK(dim == kept || self.sym_size(dim) != 0,
                "renorm: cannot compute the inf norm of slices that are empty");
  }
  check_dtype(call, self.scalar_type(), kInexact);
  return contiguous_like(self);
}

Results trace(const Call& call) {
  const Tensor& self = call.self();
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  check_dtype(call, self.scalar_type(), {kNumbers, kArithmetic});
  return dense({}, accumulated_dtype(call));
}

Spec scanned(const Call& call, ScalarType dtype, Support support) {
  const Tensor& self = call.self();
  wrap_dim(call.integer("dim"), self.dim());
  if (self.dim() > 0) check_kernel(call, dtype, support);
  return dense(self.sym_sizes(), dtype);
}

Results cumulative(const Call& call) {
  const ScalarType dtype =
      call.in_place() ? call.dtype().value_or(call.self().scalar_type()) : accumulated_dtype(call);
  return scanned(call, dtype, kNumbers);
}

Results logcumsumexp(const Call& call) {
  return scanned(call, call.self().scalar_type(), kInexact);
}

// `cummax` and `cummin` size both outputs before they call this.
Results cumulative_extremum(const Call& call) {
  check_sizes(call, "values", scanned(call, call.self().scalar_type(), kOrdered).sizes);
  return {};
}

int64_t size_of(ScalarType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }

// The input is converted to the result's dtype first, except that halves are widened as they load.
void sum_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  const ScalarType result = scratch.output().scalar_type();
  const bool as_it_is = (kHalves.contains(self.dtype) && result == c10::kFloat) ||
                        c10::toRealValueType(self.dtype) == result;
  const ScalarType dtype = as_it_is ? self.dtype : result;
  const Temporary converted = scratch.to(self, dtype);
  cuda::sum(call, scratch, self.to(dtype), call.integers("dim"));
}

// Over a whole tensor, these work on a contiguous copy. With `dim`, max and min track an index.
void extremum_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  const bool has_index =
      call.name().starts_with("arg") || (call.name().size() == 3 && call.has("dim"));
  const int64_t size =
      has_index ? 16 : self.item_size() * (call.name().ends_with("minmax") ? 2 : 1);
  if (call.has("dim")) return cuda::reduce(call, scratch, self, call.integers("dim"), size);
  const Temporary copy = scratch.contiguous(self);
  cuda::reduce(call, scratch, {self.sizes, self.dtype}, {}, size);
}

void all_or_any_scratch(const Call& call, Scratch& scratch) {
  if (call.self().numel() == 1) scratch.to(call.self(), c10::kBool);
  cuda::reduce(call, scratch, call.self(), call.integers("dim"), 1);
}

void count_nonzero_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  Temporary kept = scratch.bytes(self.dtype == c10::kBool ? 0 : self.numel());
  scratch.results();
  kept += scratch.bytes(8 * self.numel());
  cuda::sum(call, scratch, self.to(c10::kLong), call.integers("dim"));
}

// A partial result has a mean, a sum of squares and two counts.
void deviation_scratch(const Call& call, Scratch& scratch) {
  const ScalarType dtype = c10::toRealValueType(call.self().scalar_type());
  cuda::reduce(call, scratch, call.self(), call.integers("dim"),
               4 * size_of(at::toOpMathType(dtype)));
}

void renorm_scratch(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  const int64_t slices = self.size(call.integer("dim"));
  const ScalarType wide = at::toOpMathType(self.scalar_type());
  scratch.bytes(
      {slices * size_of(wide), wide != self.scalar_type() ? slices * self.element_size() : 0});
}

// A scan of a whole tensor goes to CUB.
void scan_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  if (self.dim() == 0 || self.numel() == 0) return;
  const Tensor& result = scratch.output();
  Temporary kept = scratch.to(self, result.scalar_type());
  kept += scratch.contiguous(result);
  kept += scratch.contiguous(self.to(result.scalar_type()));
  if (self.numel() == self.sizes[dim_of_self(call)]) {
    cuda::scan(scratch, self.numel(), result.element_size());
  }
}

const RulesOf<Work::kReduction> kReductionRules = {
    {"sum prod", accumulation(and_cuda_complex_half(kStandard)), sum_scratch},
    {"nansum", nansum, sum_scratch},
    {"mean", mean, sum_scratch},
    {"amax amin", extremum, extremum_scratch},
    {"max min", max_or_min, kGivesPositions, extremum_scratch},
    {"aminmax _aminmax", aminmax, extremum_scratch},
    {"argmax argmin", arg_extremum, kGivesPositions, extremum_scratch},
    {"all any", all_or_any, {.values = Values::kAllOrAny}, all_or_any_scratch},
    {"count_nonzero", count_nonzero, count_nonzero_scratch},
    {"hash_tensor", hash_tensor},
    {"std var", deviation, deviation_scratch},
    {"std_mean var_mean", deviation_and_mean, deviation_scratch},
    {"norm", norm, sum_scratch},
    {"linalg_vector_norm", vector_norm, sum_scratch},
    {"linalg__powsum", sum_of_powers, sum_scratch},
    {"renorm", renorm, renorm_scratch},
    {"trace", trace},
    {"cumprod cumsum", cumulative, scan_scratch},
    {"_logcumsumexp", logcumsumexp, scan_scratch},
    {"_cummax_helper _cummin_helper", cumulative_extremum, copies("self")},
};

}  // namespace
}  // namespace fake_tensor::meta
