// The layouts of a convolution on the CPU, which are those of the backend that libtorch picks.
#include <ATen/native/ConvUtils.h>

#include "meta_kernels/convolution.h"
#include "meta_kernels/layouts.h"

namespace fake_tensor::meta {
namespace {

using at::native::ConvBackend;

// What `contiguous(format)` gives, which leaves the strides of sizes of one as they are.
Spec made_contiguous(const Spec& spec, MemoryFormat format) {
  Spec packed = dense(spec.sizes, spec.dtype, format);
  for (size_t dim = 0; dim < spec.sizes.size(); ++dim) {
    if (spec.strides[dim] != packed.strides[dim] && spec.sizes[dim] != 1) return packed;
  }
  return spec;
}

bool has_channels_last(const Spec& image) {
  return suggested_format(image) == MemoryFormat::ChannelsLast;
}

// A 1D convolution runs as a 2D one of height 1.
Spec as_image(const Spec& spec) { return spec.sizes.size() == 3 ? unsqueezed(spec, 2) : spec; }

Spec one_group(const Spec& whole, int64_t dim, const SymInt& groups) {
  Spec part = made_contiguous(as_image(whole), MemoryFormat::ChannelsLast);
  const MemoryFormat format = suggested_format(part);
  part.sizes[dim] /= groups;
  return made_contiguous(part, format);
}

// These kernels run one group at a time. They, and the `cat` that joins their results, choose a
// layout anew from strides that sizes of one can leave ambiguous.
ConvolutionLayouts group_by_group(const Convolution& conv, ShapeRef output, ConvBackend backend) {
  const Spec given = spec_of(conv.input);
  const Spec input = one_group(
      conv.rank() == 1 ? made_contiguous(given, MemoryFormat::Contiguous) : given, 1, conv.groups);
  const Spec weight = one_group(spec_of(conv.weight), 0, conv.groups);
  if (!has_channels_last(input) && !has_channels_last(weight)) return ConvolutionLayouts(false);

  const auto stays_when_joined = [&](ShapeRef part) {
    return conv.groups == 1 ||
           has_channels_last(dense(part, input.dtype, MemoryFormat::ChannelsLast));
  };
  Shape result = as_image(dense(output, input.dtype)).sizes;
  result[1] /= conv.groups;
  const bool follows_weight = backend != ConvBackend::SlowDilated2d;
  ConvolutionLayouts layouts(true);
  layouts.output = stays_when_joined(result);
  layouts.input_gradient = stays_when_joined(input.sizes);
  layouts.weight_gradient =
      (!follows_weight || has_channels_last(made_contiguous(weight, MemoryFormat::ChannelsLast))) &&
      stays_when_joined(weight.sizes);
  return layouts;
}

}  // namespace

ConvolutionLayouts cpu_convolution_layouts(const Convolution& conv, ShapeRef output) {
  const at::Tensor input(conv.input);
  const at::Tensor weight(conv.weight);
  const ConvBackend backend = at::native::select_conv_backend(
      input, weight, std::nullopt, conv.stride, conv.padding, conv.dilation, conv.transposed,
      conv.output_padding, conv.groups, std::nullopt);
  if (backend == ConvBackend::Slow2d || backend == ConvBackend::SlowTranspose2d ||
      backend == ConvBackend::SlowDilated2d) {
    return group_by_group(conv, output, backend);
  }
  return ConvolutionLayouts(conv.rank() == 1 ||
                            at::native::_determine_backend_memory_format(input, weight, backend) !=
                                MemoryFormat::Contiguous);
}

}  // namespace fake_tensor::meta
