#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// The broadcast batch sizes of two sets of points, then the sizes of a matrix.
Shape batched(const Call& call, const SymInt& rows, const SymInt& columns) {
  const ShapeRef x1 = call.tensor("x1").sym_sizes();
  const ShapeRef x2 = call.tensor("x2").sym_sizes();
  return joined(broadcast(x1.slice(0, x1.size() - 2), x2.slice(0, x2.size() - 2)), {rows, columns});
}

// Euclidean distances between many points come from a matrix product, which takes more dtypes.
bool uses_matmul(const Call& call) {
  constexpr int64_t kIfLarge = 0;
  constexpr int64_t kAlways = 1;
  constexpr int64_t kNever = 2;
  constexpr int64_t kLarge = 25;
  const int64_t mode = call.has("compute_mode") ? call.integer("compute_mode") : kIfLarge;
  TORCH_CHECK(mode >= kIfLarge && mode <= kNever, call.name(),
              ": possible modes: 0, 1, 2, but was: ", mode);
  if (call.real("p") != 2 || mode != kIfLarge) return call.real("p") == 2 && mode == kAlways;
  return call.tensor("x1").sym_size(-2) > kLarge || call.tensor("x2").sym_size(-2) > kLarge;
}

Spec distances(const Call& call) {
  const Tensor& x1 = call.tensor("x1");
  const Tensor& x2 = call.tensor("x2");
  TORCH_CHECK(x1.dim() >= 2 && x2.dim() >= 2, call.name(),
              ": cdist only supports at least 2D tensors, but got ", x1.dim(), "D and ", x2.dim(),
              "D");
  TORCH_CHECK(x1.sym_size(-1) == x2.sym_size(-1), call.name(),
              ": X1 and X2 must have the same number of columns, but got ", x1.sym_size(-1),
              " and ", x2.sym_size(-1));
  TORCH_CHECK(call.real("p") >= 0, call.name(), ": cdist only supports non-negative p values");
  for (const Tensor* points : {&x1, &x2}) check_dtype(call, points->scalar_type(), kFloats);
  return dense(batched(call, x1.sym_size(-2), x2.sym_size(-2)), x1.scalar_type());
}

bool has_points(const Call& call) {
  return call.tensor("x1").sym_numel() != 0 && call.tensor("x2").sym_numel() != 0;
}

Results cdist(const Call& call) {
  Spec result = distances(call);
  const Dtypes dtypes = uses_matmul(call) ? kFloats : kFullFloats;
  if (has_points(call)) {
    check_dtype(call, result.dtype, dtypes);
    check_same_dtype(call, "x1", {"x2"});
  }
  return result;
}

Results cdist_backward(const Call& call) {
  const Tensor& x1 = call.tensor("x1");
  const Spec forward = distances(call);
  if (!has_points(call)) return like(x1);
  check_sizes(call, "cdist", forward.sizes);
  check_dtype(call, x1.scalar_type(), kFullFloats);
  return dense(batched(call, x1.sym_size(-2), x1.sym_size(-1)), x1.scalar_type());
}

Spec pdist(const Call& call) {
  const Tensor& self = check_rank(call, "self", 2);
  TORCH_CHECK(self.is_contiguous(), call.name(), " requires contiguous input");
  const SymInt points = self.sym_size(0);
  if (points > 1 && self.sym_size(1) > 0) check_dtype(call, self.scalar_type(), kFullFloats);
  return dense({points * (points - 1) / 2}, self.scalar_type());
}

Results pdist_backward(const Call& call) {
  check_sizes(call, "pdist", pdist(call).sizes);
  return contiguous_like(call.tensor("self"));
}

// Each pair of points gets its own gradient, and those are summed afterwards.
void cdist_backward_scratch(const Call& call, Scratch& scratch) {
  const Temporary inputs = scratch.contiguous("x1 x2 cdist grad");
  scratch.results();
  const Geometry result = scratch.output();
  if (result.numel() == 0) return;
  const int64_t set = result.sizes[result.dim() - 2] * result.sizes.back();
  const Geometry pairs({result.numel() / set, call.tensor("x2").size(-2), set}, result.dtype);
  const Temporary buffer = scratch.like(pairs);
  cuda::sum(call, scratch, pairs, {1});
}

void pdist_backward_scratch(const Call& call, Scratch& scratch) {
  const Geometry points = call.tensor("self");
  scratch.bytes((points.sizes[0] - 1) * points.bytes());
}

const Rules kDistanceRules = {
    {"_cdist_forward", cdist, copies_first("x1 x2")},
    {"_cdist_backward", cdist_backward, cdist_backward_scratch},
    {"_pdist_forward", pdist},
    {"_pdist_backward", pdist_backward, pdist_backward_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
