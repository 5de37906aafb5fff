// Fake tensors whose sizes are symbolic.
#pragma once

#include "dispatch/core/tensor.h"
#include "meta_kernels/spec.h"

namespace fake_tensor::symbolic {

// Whether its sizes, or the size of its storage, are.
bool is_symbolic(const at::Tensor& tensor);

// Dense, with the example's dtype and, if `keep_order`, its order of dimensions in memory.
meta::Spec dense_like(const at::Tensor& example, const meta::Shape& sizes, bool keep_order = true);

// A tensor of the thread's mode, with a storage of its own and unknown values.
at::Tensor new_fake(const meta::Spec& spec, c10::Device device, c10::DispatchKeySet bits = {});

inline void forget_values(const at::Tensor& tensor, const dispatch::Plan& cause,
                          dispatch::Unknown::Reason reason = dispatch::Unknown::Reason::kSymbolic) {
  dispatch::fake_storage(tensor)->set_contents({nullptr, 0, {&cause, nullptr, reason}});
}

// Gives `to` the geometry of `from`, with the sizes that came out constant as plain integers.
void fold_constants(const at::Tensor& from, const at::Tensor& to);

// The same fake tensor, on which size(d) works for each static dimension. libtorch's own refuses
// it as soon as one dimension is symbolic, and does not say which.
at::Tensor with_readable_sizes(const at::Tensor& tensor);

}  // namespace fake_tensor::symbolic
