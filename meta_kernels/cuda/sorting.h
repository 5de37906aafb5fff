// The scratch memory of CUDA's sorts, and of the kernels that are built on them.
#pragma once

#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

void sort(const Call& call, Scratch& scratch);
void topk(const Call& call, Scratch& scratch);
void median(const Call& call, Scratch& scratch);
void mode(const Call& call, Scratch& scratch);
void searchsorted(const Call& call, Scratch& scratch);
void multinomial(const Call& call, Scratch& scratch);
void randperm(const Call& call, Scratch& scratch);
void isin(const Call& call, Scratch& scratch);
void unique(const Call& call, Scratch& scratch);

}  // namespace fake_tensor::meta::cuda
