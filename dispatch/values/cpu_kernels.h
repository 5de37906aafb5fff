// Runs an operator of ATen on real CPU tensors: by its substitute or its kernel, and in a wider
// dtype where the CPU lacks the given one.
#pragma once

#include <ATen/core/stack.h>

#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {

// Gives the tensors among the results, with lists flattened, perhaps in wider dtypes than CUDA's.
std::vector<at::Tensor> run_on_cpu(const Recipe& recipe, torch::jit::Stack stack);

std::vector<at::Tensor> tensors_among(const torch::jit::Stack& results);

// Whether a kernel says that the CPU cannot do this, as opposed to that the data is wrong.
bool is_limit_of_cpu(const c10::Error& error);

// While one lives, this thread's calls are known to be on cuda. They give what CUDA saves for
// backward, and accumulate in float32 where CUDA does. Otherwise a call may be on a fake CPU
// tensor, and gives what the CPU would, to the bit.
class ComputingAsCuda {
 public:
  ComputingAsCuda();
  ~ComputingAsCuda();
  ComputingAsCuda(const ComputingAsCuda&) = delete;
  ComputingAsCuda& operator=(const ComputingAsCuda&) = delete;

 private:
  bool outer_;
};

}  // namespace fake_tensor::dispatch
