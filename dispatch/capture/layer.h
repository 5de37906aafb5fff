// Lets dry runs and export see each call first: above autocast and autograd, and before a composite
// operator such as attention has become the operators of one device.
#pragma once

#include <span>

#include "dispatch/plan.h"

namespace fake_tensor::capture {

struct Call {
  // Before the operator has run, and after.
  c10::ArrayRef<c10::IValue> arguments() const {
    return torch::jit::last(stack, plan.argument_count);
  }
  c10::ArrayRef<c10::IValue> results() const {
    return torch::jit::last(stack, plan.returned_arguments.size());
  }

  // It gives numbers and changes nothing.
  bool is_question() const {
    return !plan.returns_tensors && !plan.writes && !plan.returned_arguments.empty();
  }

  const dispatch::Plan& plan;
  torch::jit::Stack& stack;
  // The sizes of the results were fitted to trials, and not derived.
  bool sizes_fitted = false;
};

// While one lives, it gets this thread's calls inside a mode. The latest one gets them first.
class Layer {
 public:
  Layer();
  virtual ~Layer();
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  virtual void on_call(Call& call) = 0;

 protected:
  // Hands the call to the next layer, or runs it after the last.
  void pass(Call& call) const;

  // Runs the call, past the remaining layers. The calls that it makes come to all of them again.
  static void run(Call& call);

 private:
  Layer* next_;
  c10::impl::IncludeDispatchKeyGuard key_;
};

// While one lives, no layer gets this thread's calls.
class Unseen {
 public:
  Unseen();

 private:
  c10::impl::ExcludeDispatchKeyGuard key_;
};

// Puts what `replace` gives in place of each defined tensor. Lists are copied first.
void replace_tensors(std::span<c10::IValue> values,
                     c10::function_ref<at::Tensor(const at::Tensor&)> replace);

}  // namespace fake_tensor::capture
