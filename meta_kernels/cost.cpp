#include "meta_kernels/cost.h"

#include <c10/util/accumulate.h>

namespace fake_tensor::meta {
namespace {

double whole_tiles(int64_t size, int64_t tile) {
  const int64_t tiles = (size + tile - 1) / tile;
  return static_cast<double>(tiles * tile);
}

double elements_in(const Tensor& tensor) { return static_cast<double>(tensor.numel()); }

// The dimension along which neighbours lie closest in memory.
int64_t innermost_dim(const Tensor& tensor) {
  int64_t found = -1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) < 2) continue;
    if (tensor.stride(dim) == 0) return -1;
    if (found < 0 || tensor.stride(dim) < tensor.stride(found)) found = dim;
  }
  return found;
}

Cost matmul_cost(const Call& call, const Tensor& result) {
  const Tensor* left = &call.self();
  for (const char* name : {"mat1", "batch1", "mat"}) {
    if (call.has(name)) left = &call.tensor(name);
  }
  int64_t inner = left->size(-1);
  // Grouped products of two matrices share out the inner dimension.
  if (call.has("offs") && result.dim() > left->dim()) inner /= result.size(0);
  const int64_t columns = result.dim() > 1 ? result.size(-1) : 1;
  const int64_t rows = result.dim() > 0 ? result.size(result.dim() > 1 ? -2 : -1) : 1;
  const double batch = elements_in(result) / static_cast<double>(rows * columns);
  const bool is_aligned = left->itemsize() > 2 || (inner % 8 == 0 && columns % 8 == 0);
  const int64_t tile = rows < 64 || columns == 1 ? 16 : 64;
  return {is_aligned ? KernelClass::kMatmul : KernelClass::kUnalignedMatmul,
          2 * elements_in(result) * static_cast<double>(inner),
          2 * batch * whole_tiles(rows, tile) * whole_tiles(columns, tile) * whole_tiles(inner, 32),
          left->scalar_type()};
}

Cost convolution_cost(const Call& call, const Tensor& result) {
  const bool is_backward = call.has("grad_output");
  const Tensor& input = call.tensor(call.has("input") ? "input" : "self");
  const Tensor& weight = call.tensor("weight");
  const Tensor& output = is_backward ? call.tensor("grad_output") : result;
  const int64_t groups = call.has("groups") ? call.integer("groups") : 1;
  const int64_t window = c10::multiply_integers(weight.sizes().slice(2));
  const Tensor& by_position = call.flag("transposed") ? input : output;
  double passes = 1;
  if (is_backward) passes = int{call.flags("output_mask")[0]} + int{call.flags("output_mask")[1]};
  const double positions = passes * elements_in(by_position) / static_cast<double>(weight.size(0));
  const double flops = 2 * positions * elements_in(weight);
  const bool channels_last = output.suggest_memory_format() != MemoryFormat::Contiguous;
  Cost cost{.flops = flops, .operations = flops, .dtype = input.scalar_type()};
  if (!is_backward && call.has("bias")) cost.extra_bytes = 2 * bytes_touched(output);
  if (is_backward) cost.extra_bytes = (passes - 1) * bytes_touched(output);
  if (groups > 1 && weight.size(1) == 1) {
    cost.kernel = channels_last ? KernelClass::kChannelsLastDepthwise : KernelClass::kDepthwise;
    return cost;
  }
  cost.kernel = channels_last || (window == 1 && groups == 1)
                    ? KernelClass::kChannelsLastConvolution
                : groups > 1 ? KernelClass::kGroupedConvolution
                             : KernelClass::kConvolution;
  if (is_backward && !channels_last && groups == 1) cost.kernel = KernelClass::kConvolutionBackward;
  const auto inner = static_cast<int64_t>(whole_tiles(weight.size(1), 8)) * window;
  cost.operations = 2 * positions * static_cast<double>(groups) *
                    whole_tiles(weight.size(0) / groups, 32) * whole_tiles(inner, 32);
  return cost;
}

Cost attention_cost(const Call& call) {
  const Tensor& query = call.tensor("query");
  const int64_t sequence_dim =
      call.name().starts_with("_scaled_dot") || call.name().starts_with("_cudnn") ? -2 : -3;
  const bool is_packed = query.dim() == 3 && call.has("max_k");
  const int64_t queries = is_packed ? call.integer("max_q") : query.size(sequence_dim);
  const int64_t keys = is_packed ? call.integer("max_k") : call.tensor("key").size(sequence_dim);
  const int64_t width = query.size(-1);
  const int64_t value_width = call.tensor("value").size(-1);
  const double heads =
      elements_in(query) / static_cast<double>(std::max<int64_t>(queries * width, 1));
  const double products = call.name().ends_with("backward") ? 5 : 2;
  double kept = call.flag("is_causal") && queries > 64 ? 0.5 : 1;
  if (call.has("window_size_left") && call.integer("window_size_left") >= 0) {
    kept = std::min(
        kept, whole_tiles(call.integer("window_size_left") + 64, 64) / static_cast<double>(keys));
  }
  // In decoding, the heads that share their keys also share a tile.
  const int64_t head_dim = sequence_dim == -2 ? -3 : -2;
  const int64_t sharing =
      query.size(head_dim) / std::max<int64_t>(call.tensor("key").size(head_dim), 1);
  const double rows = queries < 16
                          ? whole_tiles(queries * sharing, 16) / static_cast<double>(sharing)
                          : whole_tiles(queries, 64);
  // Each tile of queries takes about two tiles of keys to start and to end.
  const double columns = kept * whole_tiles(keys, 64) + 128;
  // Only cuDNN's kernels use the instructions that give newer GPUs their full rate.
  const bool is_cudnn = call.name().find("cudnn") != std::string::npos;
  const int generation = call.capability() / 10;
  const double reached = is_cudnn ? 1 : generation == 9 ? 0.62 : generation == 10 ? 0.33 : 1;
  return {call.name().find("efficient") != std::string::npos ? KernelClass::kEfficientAttention
                                                             : KernelClass::kFlashAttention,
          products * heads * static_cast<double>(queries * keys * (width + value_width)),
          products * heads * rows * columns / reached *
              (whole_tiles(width, 32) + whole_tiles(value_width, 32)),
          query.scalar_type()};
}

// Each step multiplies each of its rows with all the weights.
Cost recurrent_cost(const Call& call) {
  double weights = 0;
  for (const Tensor& weight : call.tensors("weight")) weights += elements_in(weight);
  const Tensor& input = call.tensor("input");
  const double flops = (call.name().ends_with("backward") ? 4 : 2) * weights * elements_in(input) /
                       static_cast<double>(input.size(-1));
  return {KernelClass::kUnalignedMatmul, 0, flops, input.scalar_type()};
}

}  // namespace

double bytes_touched(const Tensor& tensor) {
  auto bytes = static_cast<double>(tensor.itemsize());
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (strides[dim] != 0 || sizes[dim] == 0) bytes *= static_cast<double>(sizes[dim]);
  }
  return bytes;
}

Cost elementwise_cost(std::span<const Tensor* const> tensors, const Tensor& result) {
  Cost cost{.operations = elements_in(result)};
  for (const Tensor* tensor : tensors) {
    if (tensor->is_cpu() || cost.kernel == KernelClass::kTranspose) continue;
    const bool is_alike = tensor->sizes() == result.sizes();
    if (!is_alike || !tensor->is_non_overlapping_and_dense()) cost.kernel = KernelClass::kStrided;
    if (!is_alike || tensor->strides() == result.strides()) continue;
    const int64_t inner = innermost_dim(*tensor);
    if (inner >= 0 && inner != innermost_dim(result)) cost.kernel = KernelClass::kTranspose;
  }
  return cost;
}

Cost cost_of(Work work, const Call& call, std::span<const Tensor* const> tensors,
             const Tensor& result) {
  const Tensor& first = *tensors[0];
  if (first.numel() == 0 || result.numel() == 0) return {};
  switch (work) {
    case Work::kMatmul:
      return matmul_cost(call, result);
    case Work::kConvolution:
      return convolution_cost(call, result);
    case Work::kAttention:
      return attention_cost(call);
    case Work::kRecurrent:
      if (call.is_tensor_list("weight")) return recurrent_cost(call);
      break;
    case Work::kReduction:
      return {KernelClass::kReduction, 0, elements_in(first)};
    case Work::kSoftmax: {
      // A row that no cache holds is read again: for its sum, and for the result.
      constexpr int64_t kLongRowBytes = 48 << 10;
      const bool is_long = first.dim() > 0 && first.size(-1) * first.element_size() > kLongRowBytes;
      const double again = !is_long ? 0 : call.name().ends_with("data") ? 1 : 2;
      return {KernelClass::kSoftmax, 0, elements_in(first), {}, again * bytes_touched(first)};
    }
    case Work::kBatchNorm: {
      // A first pass finds the statistics, or in backward their gradients.
      const bool is_backward = call.name().ends_with("backward");
      if (!is_backward && !call.flag("training") && !call.has("group") &&
          call.name() != "_batch_norm_with_update") {
        break;
      }
      const bool is_quick =
          call.has("group") || first.suggest_memory_format() != MemoryFormat::Contiguous;
      return {is_quick ? KernelClass::kReduction : KernelClass::kBatchNorm,
              0,
              elements_in(first),
              {},
              (is_backward ? 2 : 1) * bytes_touched(first)};
    }
    case Work::kRowNorm: {
      // A block of threads takes each row, however short.
      const int64_t row = c10::multiply_integers(call.integers("normalized_shape"));
      return {KernelClass::kRowNorm, 0,
              elements_in(first) / static_cast<double>(row) * whole_tiles(row, 512)};
    }
    case Work::kPooling: {
      const int64_t window =
          call.has("kernel_size") ? c10::multiply_integers(call.integers("kernel_size")) : 1;
      const double reads =
          std::min(elements_in(first), elements_in(result)) * static_cast<double>(window);
      return {KernelClass::kPooling, 0, std::max({reads, elements_in(first), elements_in(result)})};
    }
    case Work::kElementwise:
      break;
  }
  return elementwise_cost(tensors, result);
}

}  // namespace fake_tensor::meta
