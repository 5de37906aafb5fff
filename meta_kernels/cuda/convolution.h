// The copies that CUDA's convolutions make. cuDNN's own workspace is not among them: only cuDNN
// knows its size, and it takes a smaller one when memory is short.
#pragma once

#include "meta_kernels/convolution.h"
#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

void convolution(const Call& call, Scratch& scratch, const Convolution& conv, bool by_cudnn);
void convolution_backward(const Call& call, Scratch& scratch, const Convolution& conv,
                          bool by_cudnn);

}  // namespace fake_tensor::meta::cuda
