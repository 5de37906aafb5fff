// What CUDA's own operators compute, in terms of operators that the CPU has. They give the values
// of fake tensors, and are traced, with symbolic sizes, to run an exported program on the CPU.
#pragma once

#include <ATen/core/stack.h>

#include "dispatch/core/plan.h"

namespace fake_tensor::dispatch {

// The operator's first results: those that a user's code sees, without the ones that are only for
// backward. Empty if the operator has no substitute.
std::vector<at::Tensor> run_cpu_substitute(const Plan& plan, const torch::jit::Stack& arguments);

// How many results that gives.
size_t substituted_results(const Plan& plan);

}  // namespace fake_tensor::dispatch
