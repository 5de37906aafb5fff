// How much work the CUDA kernel of a call does, whichever GPU runs it.
#pragma once

#include <span>

#include "meta_kernels/call.h"
#include "meta_kernels/traits.h"

namespace fake_tensor::meta {

// Kernels that reach about the same share of a GPU's rates. The first ones use its tensor cores.
enum class KernelClass : uint8_t {
  kMatmul,
  kUnalignedMatmul,
  kChannelsLastConvolution,
  kConvolution,          // cuDNN transposes its input and output
  kConvolutionBackward,  // likewise, and of both gradients
  kGroupedConvolution,
  kFlashAttention,
  kTritonProduct,  // such as flex attention
  kEfficientAttention,
  kChannelsLastDepthwise,
  kDepthwise,
  kElementwise,
  kStrided,  // it cannot load whole vectors, and computes the place of each element
  kTranspose,
  kReduction,
  kRowNorm,
  kSoftmax,
  kPooling,
  kBatchNorm,  // in training, with its channels first
};
inline constexpr size_t kKernelClasses = static_cast<size_t>(KernelClass::kBatchNorm) + 1;

inline bool uses_tensor_cores(KernelClass kernel) {
  return kernel <= KernelClass::kEfficientAttention;
}

struct Cost {
  KernelClass kernel = KernelClass::kElementwise;
  // Of matrix products, convolutions and attention, as PyTorch's FlopCounterMode counts them.
  double flops = 0;
  // What it does: those rounded up to whole tiles, or one operation for each element.
  double operations = 0;
  ScalarType dtype = ScalarType::Float;  // of the factors
  // The bytes of a second kernel, such as the one that adds a convolution's bias.
  double extra_bytes = 0;
};

// `tensors` has the arguments and the results, and `result` is the first of those.
Cost elementwise_cost(std::span<const Tensor* const> tensors, const Tensor& result);
Cost cost_of(Work work, const Call& call, std::span<const Tensor* const> tensors,
             const Tensor& result);

// The bytes of its distinct elements.
double bytes_touched(const Tensor& tensor);

}  // namespace fake_tensor::meta
