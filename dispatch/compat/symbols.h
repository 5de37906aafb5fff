// The reads of a tensor's memory that pass no hook of its storage.
#pragma once

#include <ATen/core/TensorBase.h>

namespace fake_tensor::compat {

// Runs before data_ptr<T>() and its kin, for a tensor with the Fake key. Before torch 2.16
// libtorch's own refuse a null pointer before they reach the storage. This library defines them
// too, and the dynamic linker finds ours first if the program links it first, as the CMake target
// does.
inline void (*before_typed_pointer)(const at::TensorBase& tensor, bool is_const) = nullptr;

// Has `hook` run before the read-only pointer of a marked storage is taken (fields.h), except by
// code that only compares or logs addresses. It gives false for a storage that is not its own.
// Before torch 2.16 this does nothing, since that access has no hook at all.
void hook_const_pointers(bool (*hook)(const c10::StorageImpl& storage, bool will_read));

}  // namespace fake_tensor::compat
