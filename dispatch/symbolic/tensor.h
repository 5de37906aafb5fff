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

// torch::nn's adaptive pooling, and its batch norm in training, read their input's sizes() only to
// check them, and then call their operator. So one such read gets an impossible size for each
// dynamic dimension. This throws the read's error after all, unless `operand` is that tensor.
void settle_provisional_read(const at::Tensor& operand = {});
void forget_provisional_read();

}  // namespace fake_tensor::symbolic
