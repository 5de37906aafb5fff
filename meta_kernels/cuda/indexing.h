// The scratch memory, uploads and waits of CUDA's kernels for indices, masks and embeddings.
#pragma once

#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

void index(const Call& call, Scratch& scratch);
void index_put(const Call& call, Scratch& scratch);
void masked_select(const Call& call, Scratch& scratch);
void masked_scatter(const Call& call, Scratch& scratch);
void masked_scatter_backward(const Call& call, Scratch& scratch);
// Of `index_reduce` and `scatter_reduce`.
void mean_by_index(const Call& call, Scratch& scratch);
void embedding_backward(const Call& call, Scratch& scratch);
void embedding_bag_backward(const Call& call, Scratch& scratch);

}  // namespace fake_tensor::meta::cuda
