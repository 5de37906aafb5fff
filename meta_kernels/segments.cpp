// Operators on rows of different lengths that lie end to end in one tensor.
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kOffsets = Dtypes(c10::kInt) | c10::kLong;

Results segment_reduce(const Call& call) {
  const Tensor& data = call.tensor("data");
  const int64_t axis = c10::maybe_wrap_dim(call.integer("axis"), data.dim(), /*wrap_scalar=*/false);
  const std::string_view reduce = call.text("reduce");
  TORCH_CHECK(reduce == "sum" || reduce == "prod" || reduce == "mean" || reduce == "max" ||
                  reduce == "amax" || reduce == "min" || reduce == "amin",
              call.name(), "(): reduce argument must be either sum, prod, mean, amax or amin, got ",
              reduce);
  TORCH_CHECK(!call.has("indices"), call.name(), "(): indices based reduction is not supported");
  TORCH_CHECK(call.has("lengths") || call.has("offsets"), call.name(),
              "(): Either lengths or offsets must be defined.");
  const Tensor& bounds = call.tensor(call.has("offsets") ? "offsets" : "lengths");
  TORCH_CHECK(axis == bounds.dim() - 1, call.name(),
              "(): Expected axis to be the last dimension of lengths or offsets but got ", axis);
  check_dtype(call, data.scalar_type(), kFloats);
  check_dtype(call, bounds.scalar_type(), kOffsets);
  TORCH_CHECK(call.has("offsets") || call.flag("unsafe") || !is_empty(bounds), call.name(),
              "(): lengths must not be empty");
  const SymInt count = bounds.sym_size(axis) - (call.has("offsets") ? 1 : 0);
  return dense(with_size(data, axis, count), data.scalar_type());
}

Results segment_reduce_backward(const Call& call) {
  TORCH_CHECK(call.has("lengths") || call.has("offsets"), call.name(),
              "(): Either lengths or offsets must be defined.");
  check_dtype(call, call.tensor("data").scalar_type(), kFloats);
  check_same_dtype(call, "data", {"grad", "output"});
  return dense(call.tensor("data").sym_sizes(), call.tensor("grad").scalar_type());
}

// A list of offsets for each ragged dimension. The CPU takes one, and CUDA up to five.
std::vector<Tensor> ragged_offsets(const Call& call) {
  std::vector<Tensor> offsets = call.tensors("offsets");
  TORCH_CHECK(!offsets.empty() && offsets.size() <= (call.on_cuda() ? 5 : 1), call.name(),
              ": unsupported number of jagged dims: ", offsets.size());
  for (const Tensor& each : offsets) {
    TORCH_CHECK(each.dim() == 1 && !is_empty(each), call.name(),
                ": expected 1D offsets with at least one element, but got size ", each.sym_sizes());
  }
  return offsets;
}

Results jagged_to_padded(const Call& call) {
  const Tensor& values = call.tensor("values");
  const std::vector<Tensor> offsets = ragged_offsets(call);
  const Shape lengths = call.sizes("max_lengths");
  TORCH_CHECK(values.dim() > 0, call.name(), ": values must have at least one dimension");
  TORCH_CHECK(lengths.size() == offsets.size(), call.name(), ": expected ", offsets.size(),
              " max_lengths, but got ", lengths.size());
  check_dtype(call, values.scalar_type(), kOrdered);
  const Shape front = joined({offsets[0].sym_size(0) - 1}, lengths);
  return dense(joined(front, values.sym_sizes().slice(1)), values.scalar_type());
}

Results padded_to_jagged(const Call& call) {
  const Tensor& padded = call.tensor("dense");
  const std::vector<Tensor> offsets = ragged_offsets(call);
  const size_t ragged_rank = offsets.size() + 1;
  TORCH_CHECK(padded.sym_sizes().size() >= ragged_rank, call.name(), ": expected at least ",
              ragged_rank, " dimensions, but got size ", padded.sym_sizes());
  SymInt total;
  if (call.has("total_L")) {
    total = call.size("total_L");
  } else if (const auto ends = call.data().integers_in(offsets.back())) {
    total = ends->back();
  } else {
    total = call.data().assume_size(product(padded.sym_sizes().slice(0, ragged_rank)));
  }
  return dense(joined({total}, padded.sym_sizes().slice(ragged_rank)), padded.scalar_type());
}

// The kernels take both the offsets of the segments and their lengths.
void segment_scratch(const Call& call, Scratch& scratch) {
  const bool is_backward = call.has("grad");
  if (is_backward) scratch.results();
  Temporary kept = scratch.contiguous("offsets lengths data");
  scratch.results();
  Geometry other = call.tensor(call.has("offsets") ? "offsets" : "lengths");
  other.sizes.back() += call.has("offsets") ? -1 : 1;
  kept += scratch.like(other);
  if (!is_backward && scratch.output().dim() == 1) scratch.bytes(1);
}

const Rules kSegmentsRules = {
    {"segment_reduce", segment_reduce, segment_scratch},
    {"_segment_reduce_backward", segment_reduce_backward, segment_scratch},
    {"_jagged_to_padded_dense_forward", jagged_to_padded},
    {"_padded_dense_to_jagged_forward", padded_to_jagged},
};

}  // namespace
}  // namespace fake_tensor::meta
