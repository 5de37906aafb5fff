#include "meta_kernels/backends.h"

#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>

#include "meta_kernels/convolution.h"

namespace fake_tensor::meta {

bool cudnn_enabled(const Call& call) {
  if (call.has("cudnn_enabled")) return call.flag("cudnn_enabled");
  return at::globalContext().userEnabledCuDNN();
}

MemoryFormat cpu_convolution_format(const Convolution& convolution) {
  const at::Tensor input(convolution.input);
  const at::Tensor weight(convolution.weight);
  const at::native::ConvBackend backend = at::native::select_conv_backend(
      input, weight, std::nullopt, convolution.stride, convolution.padding, convolution.dilation,
      convolution.transposed, convolution.output_padding, convolution.groups, std::nullopt);
  return at::native::_determine_backend_memory_format(input, weight, backend);
}

}  // namespace fake_tensor::meta
