// The scratch memory of CUDA's own normalization kernels.
#pragma once

#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

// Of layer and RMS normalization.
void row_norm_backward(const Call& call, Scratch& scratch);
void group_norm(const Call& call, Scratch& scratch);
void group_norm_backward(const Call& call, Scratch& scratch);
void batch_norm(const Call& call, Scratch& scratch);
void batch_norm_backward(const Call& call, Scratch& scratch);

}  // namespace fake_tensor::meta::cuda
