// How the library is handed a module. Nothing here is public.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace fake_tensor::internal {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

struct Exported {
  std::function<c10::IValue(const std::vector<at::Tensor>&)> function;
  NamedTensors state{};
  size_t parameters = 0;  // they come first in `state`
  const torch::nn::Module* module = nullptr;
};

}  // namespace fake_tensor::internal
