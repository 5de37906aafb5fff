// The dispatcher's kernels: finding libtorch's own, and putting ours in front of them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "dispatch/compat/version.h"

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

// Whether PyTorch's own CppFakeTensorMode, which shares that key, is active on this thread.
bool in_pytorchs_fake_mode();

}  // namespace fake_tensor::compat
