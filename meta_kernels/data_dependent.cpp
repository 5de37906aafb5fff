// Operators whose output size depends on the values in a tensor. The size is exact when the values
// that decide it are known, whether or not the other inputs are.
#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/indexing.h"
#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/cuda/sorting.h"

namespace fake_tensor::meta {
namespace {

SymInt nonzero_count(const Call& call, const Tensor& tensor) {
  if (is_empty(tensor)) return 0;
  if (const auto count = call.data().count_nonzero(tensor)) return *count;
  return call.data().assume_count(tensor);
}

// A row of coordinates for each element, stored a coordinate at a time.
Spec coordinates(const Call& call, const SymInt& count) {
  const Shape sizes = {count, call.self().dim()};
  if (call.on_cuda()) return permuted(sizes, c10::kLong, {1, 0});
  return strided(sizes, {1, count}, c10::kLong);
}

Results nonzero(const Call& call) {
  check_dtype(call, call.self().scalar_type(), kArithmetic);
  return coordinates(call, nonzero_count(call, call.self()));
}

Results nonzero_static(const Call& call) {
  const SymInt count = call.size("size");
  TORCH_CHECK(count >= 0, "nonzero_static: 'size' must be an non-negative integer");
  return call.on_cuda() ? coordinates(call, count) : dense({count, call.self().dim()}, c10::kLong);
}

Results masked_select(const Call& call) {
  const Tensor& mask = call.tensor("mask");
  TORCH_CHECK(mask.scalar_type() == c10::kBool, "masked_select: expected BoolTensor for mask");
  const SymInt total = product(broadcast(mask.sym_sizes(), call.self().sym_sizes()));
  const SymInt count = total == 0 ? total : nonzero_count(call, mask) * (total / mask.sym_numel());
  return dense({count}, call.self().scalar_type());
}

// How many of `total` elements or slices are left, which is the size of the first output in `dim`.
SymInt unique_count(const Call& call, const SymInt& total, int64_t dim) {
  if (total <= 1) return total;
  if (const auto real = call.data().real_results()) return std::get<Spec>((*real)[0]).sizes[dim];
  if (const auto size = call.data().size_by_assumption(dim)) return *size;
  return call.data().assume_size(total);
}

// An output that was not asked for is an empty vector.
Spec extra_output(bool wanted, ShapeRef sizes) {
  return wanted ? dense(sizes, c10::kLong) : dense({0}, c10::kLong);
}

Results unique_elements(const Call& call) {
  const Tensor& self = call.self();
  check_dtype(call, self.scalar_type(), kSortable);
  const SymInt count = unique_count(call, self.sym_numel(), 0);
  Results results = {dense({count}, self.scalar_type()),
                     extra_output(call.flag("return_inverse"), self.sym_sizes())};
  if (call.has("return_counts")) {
    results.emplace_back(extra_output(call.flag("return_counts"), {count}));
  }
  return results;
}

Results unique_slices(const Call& call) {
  const Tensor& self = call.self();
  const int64_t dim = c10::maybe_wrap_dim(call.integer("dim"), self.dim(), /*wrap_scalar=*/false);
  const SymInt total = self.sym_size(dim);
  check_dtype(call, self.scalar_type(), kSortable);
  TORCH_CHECK(product(without_dim(self, dim)) != 0, call.name(),
              ": There are 0 sized dimensions, and they aren't selected, so unique cannot be "
              "applied");
  const SymInt count = unique_count(call, total, dim);
  // The slices are gathered along the outermost dimension, which is then moved back.
  c10::DimVector order = row_major_order(self.dim());
  if (total != 0) std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
  // The CPU computes both of the extra outputs, whether or not they were asked for.
  return {permuted(with_size(self, dim, count), self.scalar_type(), order),
          extra_output(!call.on_cuda() || call.flag("return_inverse"), {total}),
          extra_output(!call.on_cuda() || call.flag("return_counts"), {count})};
}

Results unique(const Call& call) {
  const bool whole = !call.has("dim") || (call.name() == "unique_consecutive" &&
                                          call.integer("dim") == 0 && call.self().dim() == 1);
  return whole ? unique_elements(call) : unique_slices(call);
}

SymInt bin_count(const Call& call) {
  const SymInt least = call.size("minlength");
  const auto values = call.data().integers_in(call.self());
  if (!values) {
    if (const auto size = call.data().size_by_assumption(0)) return *size;
    // Callers who give `minlength` nearly always give the number of classes.
    if (least > 0) return call.data().assume_size(least).max(least);
    return call.data().assume_unbounded_size("pass minlength");
  }
  const auto [low, high] = std::minmax_element(values->begin(), values->end());
  TORCH_CHECK(*low >= 0, "bincount only supports 1-d non-negative integral inputs.");
  TORCH_CHECK(*high < std::numeric_limits<int64_t>::max(),
              "bincount: maximum value of input overflowed");
  return least.max(*high + 1);
}

Results bincount(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& weights = call.tensor("weights");
  check_dtype(call, self.scalar_type(), kIntegers);
  if (call.on_cuda() && weights.defined()) alert_nondeterministic(call);
  TORCH_CHECK(call.size("minlength") >= 0, "bincount: minlength should be >= 0");
  TORCH_CHECK(self.dim() == 1, "bincount only supports 1-d non-negative integral inputs.");
  if (is_empty(self)) return dense({call.size("minlength")}, c10::kLong);
  if (!weights.defined()) return dense({bin_count(call)}, c10::kLong);
  TORCH_CHECK(weights.sym_sizes() == self.sym_sizes(),
              "bincount: weights should be 1-d and have the same length as input");
  return dense({bin_count(call)},
               weights.scalar_type() == c10::kFloat ? c10::kFloat : c10::kDouble);
}

SymInt repeated_length(const Call& call) {
  if (is_empty(call.self())) return 0;
  if (call.has("output_size")) return call.size("output_size");
  const auto repeats = call.data().integers_in(call.self());
  if (!repeats) {
    const auto size = call.data().size_by_assumption(0);
    return size ? *size : call.data().assume_unbounded_size("pass output_size");
  }
  int64_t total = 0;
  for (const int64_t count : *repeats) {
    TORCH_CHECK(count >= 0, "repeat_interleave: repeats can not be negative");
    TORCH_CHECK(count <= std::numeric_limits<int64_t>::max() - total,
                "repeat_interleave: the sum of repeats overflowed");
    total += count;
  }
  return total;
}

Results repeat_interleave(const Call& call) {
  TORCH_CHECK(call.self().dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  check_dtype(call, call.self().scalar_type(), kIntegers);
  return dense({repeated_length(call)}, call.self().scalar_type());
}

void nonzero_scratch(const Call& call, Scratch& scratch) {
  cuda::nonzero(call, scratch, call.self(), [&] { scratch.results(); });
}

void nonzero_static_scratch(const Call& call, Scratch& scratch) {
  const Temporary input = scratch.contiguous(call.self());
  if (scratch.output().numel() > 0) scratch.bytes({4, 8});
}

// The kernel reads the least and the greatest value.
void bincount_scratch(const Call& call, Scratch& scratch) {
  if (call.self().numel() == 0) return;
  scratch.repeat(2, [&] {
    cuda::extremum(call, scratch, call.self());
    scratch.wait(call.self().element_size());
  });
  scratch.results();
}

// Without `output_size` it reads the total, and whether a count is negative.
void repeat_interleave_scratch(const Call& call, Scratch& scratch) {
  const int64_t count = call.self().numel();
  if (count == 0) return;
  Temporary kept = scratch.contiguous(call.self());
  kept += scratch.bytes(8 * count);
  {
    const Temporary widened = scratch.to(call.self(), c10::kLong);
    cuda::scan(scratch, count, 8);
  }
  if (!call.has("output_size")) {
    scratch.wait(8);
    cuda::extremum(call, scratch, call.self());
    scratch.wait(call.self().element_size());
  }
  scratch.results();
}

const Rules kDataDependentRules = {
    {"nonzero", nonzero, nonzero_scratch},
    {"nonzero_static", nonzero_static, nonzero_static_scratch},
    {"masked_select",
     masked_select,
     {.values = Values::kGathered, .aliasing = Aliasing::kNone},
     cuda::masked_select},
    {"_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive", unique, cuda::unique},
    {"bincount", bincount, bincount_scratch},
    {"repeat_interleave", repeat_interleave, repeat_interleave_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
