// Sorting, order statistics, and searching in what is sorted.
#include "meta_kernels/cuda/sorting.h"

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

Results values_and_indices(const Call& call, ShapeRef sizes) {
  return {dense(sizes, call.self().scalar_type()), dense(sizes, c10::kLong)};
}

Results sort(const Call& call) {
  const Tensor& self = call.self();
  dim_of_self(call);
  TORCH_CHECK(!self.is_complex(), "Sort does not support complex dtypes");
  check_dtype_unless_empty(call, self, kSortable);
  return {like(self), like(self, c10::kLong)};
}

Results topk(const Call& call) {
  const Tensor& self = call.self();
  const int64_t dim = dim_of_self(call);
  const SymInt k = call.size("k");
  TORCH_CHECK(k >= 0 && k <= size_at(self, dim), "topk: selected index k out of range: got ", k,
              " for a dimension of size ", size_at(self, dim));
  check_dtype(call, self.scalar_type(), kReals);
  return values_and_indices(call, with_size(self, dim, k));
}

// One element of each slice, and its position.
Results pick(const Call& call, Dtypes dtypes) {
  const Tensor& self = call.self();
  const int64_t dim = dim_of_self(call);
  TORCH_CHECK_INDEX(size_at(self, dim) != 0, call.name(), "(): Expected reduction dim ", dim,
                    " to have non-zero size.");
  check_dtype(call, self.scalar_type(), dtypes);
  return values_and_indices(
      call, call.flag("keepdim") ? with_size(self, dim, 1) : without_dim(self, dim));
}

Results kthvalue(const Call& call) {
  Results results = pick(call, kReals);
  const int64_t dim = dim_of_self(call);
  const SymInt k = call.size("k");
  TORCH_CHECK(k >= 1 && k <= size_at(call.self(), dim),
              "kthvalue(): selected number k out of range for dimension ", dim);
  return results;
}

Results median(const Call& call) {
  if (call.has("dim")) return pick(call, kReals);
  check_dtype_unless_empty(call, call.self(), {kReals, kOrdered});
  return dense({}, call.self().scalar_type());
}

Results mode(const Call& call) { return pick(call, kOrdered); }

void check_side(const Call& call) {
  if (!call.has("side")) return;
  const std::string_view side = call.text("side");
  TORCH_CHECK(side == "left" || side == "right", call.name(),
              "(): side can only be 'left' or 'right' but got ", side);
  TORCH_CHECK(side == "right" || !call.flag("right"), call.name(),
              "(): side and right can't be set to opposites");
}

Results positions_in(const Call& call, const Tensor& sorted) {
  const Tensor& values = call.tensor("self");
  const ShapeRef sizes = values.defined() ? values.sym_sizes() : ShapeRef();
  const size_t rank = sorted.dim();
  TORCH_CHECK(rank > 0, call.name(), "(): boundaries tensor should have positive dimension");
  TORCH_CHECK(rank == 1 || (rank == sizes.size() &&
                            sorted.sym_sizes().slice(0, rank - 1) == sizes.slice(0, rank - 1)),
              call.name(),
              "(): boundaries tensor should be 1 dimension or the first N-1 dimensions of "
              "boundaries tensor and input value tensor must match, but got ",
              sorted.sym_sizes(), " and ", sizes);
  if (!values.defined()) {
    check_dtype(call, sorted.scalar_type(), kOrdered);
  } else if (!is_empty(values)) {
    check_dtype(call, c10::promoteTypes(values.scalar_type(), sorted.scalar_type()), kReals);
  }
  return dense(sizes, call.flag("out_int32") ? c10::kInt : c10::kLong);
}

Results searchsorted(const Call& call) {
  const Tensor& sorted = call.tensor("sorted_sequence");
  check_side(call);
  if (call.has("sorter")) {
    check_sizes(call, "sorter", sorted.sym_sizes());
    TORCH_CHECK(call.tensor("sorter").scalar_type() == c10::kLong, call.name(),
                "(): sorter must be a tensor of long dtype");
  }
  return positions_in(call, sorted);
}

Results bucketize(const Call& call) {
  return positions_in(call, check_rank(call, "boundaries", 1));
}

const Rules kSortingRules = {
    {"isin.Tensor_Tensor isin.Tensor_Tensor_out", kOwnKernel, cuda::isin},
    {"sort", sort, kGivesPositions, cuda::sort},
    {"topk", topk, kGivesPositions, cuda::topk},
    {"kthvalue",
     kthvalue,
     {.values = Values::kPositions, .aliasing = Aliasing::kNone},
     copies_first("self")},
    {"median nanmedian", median, kGivesPositions, cuda::median},
    {"mode", mode, kGivesPositions, cuda::mode},
    {"searchsorted", searchsorted, cuda::searchsorted},
    {"bucketize", bucketize, cuda::searchsorted},
};

}  // namespace
}  // namespace fake_tensor::meta
