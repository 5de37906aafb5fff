// Fake tensors whose sizes are symbolic.
#pragma once

#include <ATen/core/Tensor.h>

namespace fake_tensor::symbolic {

// Whether its sizes, or the size of its storage, are.
bool is_symbolic(const at::Tensor& tensor);

// Turns the sizes that came out constant into plain integers, in place.
void fold_constants(const at::Tensor& tensor);

// The same fake tensor, on which size(d) works for each static dimension. libtorch's own refuses
// it as soon as one dimension is symbolic, and does not say which.
at::Tensor with_readable_sizes(const at::Tensor& tensor);

// In training, torch::nn::BatchNorm counts the batch, reads its input's sizes() only to check them,
// and calls batch_norm. So one such read after an add_ is answered with the example's sizes. This
// throws the read's error after all, unless batch_norm is about to train on that tensor.
void settle_provisional_read(const at::Tensor& trained_on = {});
void forget_provisional_read();

}  // namespace fake_tensor::symbolic
