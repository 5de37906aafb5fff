#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/indexing.h"

namespace fake_tensor::meta {
namespace {

enum BagMode : uint8_t { kSum, kMean, kMax };

ScalarType index_dtype(const Call& call, const char* argument) {
  const ScalarType dtype = call.tensor(argument).scalar_type();
  TORCH_CHECK(dtype == c10::kLong || dtype == c10::kInt, call.name(), ": Expected tensor for '",
              argument, "' to have one of the following scalar types: Long, Int; but got ", dtype);
  return dtype;
}

void check_has_rows(const Call& call) {
  TORCH_CHECK_INDEX(
      call.tensor("weight").sym_size(0) > 0 || call.tensor("indices").sym_numel() == 0, call.name(),
      ": index out of range in self, which has no rows");
}

Results embedding(const Call& call) {
  const Tensor& weight = call.tensor("weight");
  const Tensor& indices = call.tensor("indices");
  TORCH_CHECK(weight.dim() == 2, call.name(), ": 'weight' must be 2-D");
  index_dtype(call, "indices");
  check_has_rows(call);
  return dense(joined(indices.sym_sizes(), {weight.sym_size(1)}), weight.scalar_type());
}

Spec table_gradient(const Call& call, Support dtypes) {
  const Tensor& grad = call.self();
  index_dtype(call, "indices");
  check_dtype(call, grad.scalar_type(), dtypes);
  return dense({call.size("num_weights"), grad.sym_size(-1)}, grad.scalar_type());
}

Results embedding_backward(const Call& call) {
  const Tensor& grad = call.self();
  TORCH_CHECK(grad.sym_numel() == call.tensor("indices").sym_numel() * grad.sym_size(-1),
              call.name(), ": grad_output of size ", grad.sym_sizes(),
              " does not have one row for each of the indices, of size ",
              call.tensor("indices").sym_sizes());
  return table_gradient(call, {kStandard, kFloats});
}

Results embedding_renorm(const Call& call) {
  check_rank(call, "self", 2);
  index_dtype(call, "indices");
  check_dtype(call, call.self().scalar_type(), kFloats);
  return like(call.self());
}

void check_bags(const Call& call) {
  check_rank(call, "weight", 2);
  check_rank(call, "indices", 1, 2);
  check_rank(call, "offsets", 1);
  check_has_rows(call);
  check_dtype(call, call.tensor("weight").scalar_type(), kFloats);
  TORCH_CHECK(!call.flag("include_last_offset") || call.tensor("offsets").sym_size(0) > 0,
              call.name(), ": include_last_offset: number of offset should be at least 1");
  if (!call.has("per_sample_weights")) return;
  TORCH_CHECK(call.integer("mode") == kSum, call.name(),
              ": per_sample_weights only supported with mode='sum'");
  check_same_dtype(call, "weight", {"per_sample_weights"});
  check_sizes(call, "per_sample_weights", {call.tensor("indices").sym_numel()});
}

// The CPU's fast kernel does not map indices to bags.
bool sums_fast_on_cpu(const Call& call) {
  const Tensor& weight = call.tensor("weight");
  const Tensor& scale = call.tensor("per_sample_weights");
  return call.integer("mode") == kSum && weight.scalar_type() != c10::kDouble &&
         weight.sym_stride(1) == 1 && call.integer("padding_idx") < 0 &&
         (!scale.defined() || scale.sym_stride(0) == 1);
}

Results embedding_bag(const Call& call) {
  check_bags(call);
  const Tensor& weight = call.tensor("weight");
  const int64_t mode = call.integer("mode");
  const ScalarType index =
      c10::promoteTypes(index_dtype(call, "indices"), index_dtype(call, "offsets"));
  const SymInt offsets = call.tensor("offsets").sym_size(0);
  const SymInt bags = offsets - (call.flag("include_last_offset") ? 1 : 0);
  const Shape output = {bags, weight.sym_size(1)};

  const bool on_cpu = !call.on_cuda();
  const bool counts_bags = on_cpu && (mode != kSum || !call.name().ends_with("forward_only"));
  const SymInt mapped = on_cpu && sums_fast_on_cpu(call) ? 0 : call.tensor("indices").sym_size(0);
  const Shape bag_size = {counts_bags ? bags : offsets};
  const Shape max_indices = mode == kMax ? output : on_cpu ? bag_size : Shape{0};
  return {dense(output, weight.scalar_type()), dense({mapped}, index), dense(bag_size, index),
          dense(max_indices, index)};
}

Results embedding_bag_backward(const Call& call) {
  check_rank(call, "grad", 2);
  const bool races = call.on_cuda() && call.integer("mode") == kMax;
  if (races) alert_nondeterministic(call);
  return table_gradient(call, races ? kFloats - c10::kBFloat16 : kFloats);
}

Results per_sample_weights_backward(const Call& call) {
  TORCH_CHECK(call.integer("mode") == kSum, call.name(),
              ": per_sample_weights only supported for mode='sum'");
  check_rank(call, "weight", 2);
  check_rank(call, "indices", 1);
  check_sizes(call, "grad", {call.self().sym_size(0), call.tensor("weight").sym_size(1)});
  check_dtype(call, call.self().scalar_type(), kFloats);
  return dense(call.tensor("indices").sym_sizes(), call.self().scalar_type());
}

void embedding_bag_scratch(const Call& call, Scratch& scratch) {
  const ScalarType index = scratch.output(1).scalar_type();
  Temporary widened = scratch.to(call.tensor("indices"), index);
  widened += scratch.to(call.tensor("offsets"), index);
  scratch.results({2, 1, 0, 3});
}

const Rules kEmbeddingRules = {
    {"embedding",
     embedding,
     {.indices = {"indices", Indices::Into::kRows}},
     copies_first("indices")},
    {"embedding_dense_backward", embedding_backward, cuda::embedding_backward},
    {"embedding_renorm_", embedding_renorm},
    {"_embedding_bag _embedding_bag_forward_only",
     embedding_bag,
     {.indices = {.argument = "indices", .into = Indices::Into::kRows, .index_error = false}},
     embedding_bag_scratch},
    {"_embedding_bag_backward",
     embedding_bag_backward,
     {.sparse_on_request = true},
     cuda::embedding_bag_backward},
    {"_embedding_bag_dense_backward", embedding_bag_backward, cuda::embedding_bag_backward},
    {"_embedding_bag_per_sample_weights_backward", per_sample_weights_backward},
};

}  // namespace
}  // namespace fake_tensor::meta
