// Tells reports and exported programs which of your own modules is running.
//
//   torch::Tensor BlockImpl::forward(const torch::Tensor& x) {
//     const fake_tensor::ModuleScope scope(*this);
//     return x + mlp(norm(x));
//   }
//
// The modules of torch::nn need none. It works outside a mode too, and changes no result.
#pragma once

#include "fake_tensor/module_state.h"

namespace fake_tensor {

// While one lives, the operators that this thread calls belong to the module.
class ModuleScope {
 public:
  [[nodiscard]] explicit ModuleScope(const torch::nn::Module& module);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
};

namespace internal {

// From now on profiles have the modules and the optimizer's steps of a C++ program.
void follow_modules();

}  // namespace internal
}  // namespace fake_tensor
