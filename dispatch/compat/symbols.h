// Functions of libtorch that read a tensor's memory and have no hook.
//
// This library defines them too. The dynamic linker finds ours first, as long as the program links
// it before libtorch, which the CMake target does.
#pragma once

#include <ATen/core/Tensor.h>

#include <iosfwd>

namespace fake_tensor::compat {

// Takes the place of at::print, which `std::cout << tensor` calls. It is given libtorch's own.
using Print = std::ostream&(std::ostream& stream, const at::Tensor& tensor, int64_t width);
inline std::ostream& (*around_print)(Print* original, std::ostream&, const at::Tensor&,
                                     int64_t) = nullptr;

// Runs before data_ptr<T>() and its kin, for a tensor with the Fake key. libtorch's own refuse a
// null pointer with a message about Caffe2, before they reach the storage's hook.
inline void (*before_typed_pointer)(const at::TensorBase& tensor, bool is_const) = nullptr;

}  // namespace fake_tensor::compat
