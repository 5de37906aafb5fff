// The arguments of a convolution, whichever operator or backend they were passed to.
#pragma once

#include "meta_kernels/spec.h"

namespace fake_tensor::meta {

struct Convolution {
  const Tensor& input;
  const Tensor& weight;
  bool transposed;
  SymInt groups;
  // One entry for each spatial dimension.
  Shape stride;
  Shape padding;
  Shape dilation;
  Shape output_padding;
  bool channels_last = false;  // how the backend lays out its operands, once that is chosen

  int64_t rank() const { return weight.dim() - 2; }
  // Only some backends' own operators take an input without a batch dimension.
  bool batched() const { return input.dim() == weight.dim(); }
  SymInt in_channels() const { return input.sym_size(batched() ? 1 : 0); }
  SymInt out_channels() const {
    return transposed ? weight.sym_size(1) * groups : weight.sym_size(0);
  }
};

// Which of the results are channels-last.
struct ConvolutionLayouts {
  explicit ConvolutionLayouts(bool all) : output(all), input_gradient(all), weight_gradient(all) {}

  bool output;
  bool input_gradient;
  bool weight_gradient;
};

// For an input or a weight that suggests channels-last. The answer depends on the processor and on
// the build.
ConvolutionLayouts cpu_convolution_layouts(const Convolution& conv, ShapeRef output);

}  // namespace fake_tensor::meta
