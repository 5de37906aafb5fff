// The dispatcher's kernels: finding libtorch's own, and putting ours in front of them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "dispatch/compat/version.h"

#if TORCH_VERSION_MINOR >= 14
#include <c10/core/impl/FakeTensorModeTLS.h>
#endif

namespace fake_tensor::compat {

// libtorch's C++ kernel for a key, or null. `import torch` covers many C++ meta kernels with Python
// ones, which are slow and in places wrong. This looks beneath them, so that an operator is served
// alike with and without Python.
const c10::KernelFunction* compiled_kernel(const c10::OperatorHandle& op, c10::DispatchKey key);

// The kernel that a call with only this key would run now.
const c10::KernelFunction& kernel_in_force(const c10::OperatorHandle& op, c10::DispatchKey key);

// Whether the kernel that is in force for this key exists, and was not written in Python.
bool is_native_kernel(const c10::OperatorHandle& op, c10::DispatchKey key);

// Its registrations last as long as the process, since fake tensors may.
torch::Library& new_library(const char* name_space, c10::DispatchKey key);

// Makes `kernel` get the calls on the Fake key. `boxed` is the same function.
using BoxedKernel = void(const c10::OperatorHandle&, c10::DispatchKeySet, torch::jit::Stack*);
void serve_fake_key(BoxedKernel* kernel, torch::CppFunction boxed);

// Python's modes and tensor subclasses must get a call before we do, as they would before a GPU.
// Before torch 2.13 the Fake key comes first, so its kernels hand on each call with these keys.
inline bool is_for_python_first(c10::DispatchKeySet keys) {
  return kTorchMinor < 13 && keys.has(c10::DispatchKey::Python);
}

// Whether PyTorch's own CppFakeTensorMode, which shares that key, is active on this thread.
#if TORCH_VERSION_MINOR >= 14
inline bool in_pytorchs_fake_mode() { return c10::impl::FakeTensorModeTLS::get_state() != nullptr; }
#else
inline bool in_pytorchs_fake_mode() { return false; }
#endif

}  // namespace fake_tensor::compat
