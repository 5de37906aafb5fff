// Finds the kernels that libtorch itself registered for an ATen operator.
#pragma once

#include <utility>

#include "dispatch/plan.h"

namespace fake_tensor::dispatch {

// `import torch` covers many C++ meta kernels with Python ones, which are slow and in places wrong.
// This looks beneath them, so an operator is served alike with and without Python.
std::pair<Kernel, const c10::KernelFunction*> libtorch_kernel(const c10::OperatorHandle& op);

}  // namespace fake_tensor::dispatch
