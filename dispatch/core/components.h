// Sparse and quantized tensors, as the dense tensors that they consist of.
//
// Such a tensor is libtorch's own, and it is fake if one of its components is. Only the components
// have values and take memory.
#pragma once

#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

// A sparse tensor's indices, or a quantized one's scales and zero points. The values come last.
using Components = c10::SmallVector<at::Tensor, 3>;

inline bool has_components(const at::TensorBase& tensor) {
  constexpr c10::DispatchKeySet kKinds{c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr,
                                       c10::DispatchKey::Quantized};
  return tensor.key_set().has_any(kKinds) && !tensor.key_set().has(c10::DispatchKey::Python) &&
         !tensor.key_set().has_backend(c10::BackendComponent::MetaBit);
}

// Any other tensor is its own only component.
Components components_of(const at::Tensor& tensor);

// The storage of the last component that is fake, or null.
FakeStorage* fake_storage_in(const at::Tensor& tensor);

// A tensor like `model` that consists of these components, and is on their device.
at::Tensor with_components(const at::Tensor& model, const Components& components);

// A quantized tensor that shares the storage of these integers.
at::Tensor quantized_over(const at::Tensor& integers, at::QuantizerPtr quantizer);

}  // namespace fake_tensor::dispatch
