// Lets output inference and export see each call first: above autocast and autograd, and before a
// composite operator such as attention has become the operators of one device.
#pragma once

#include <ATen/core/functional.h>

#include <span>

#include "dispatch/core/plan.h"

namespace fake_tensor::trace {

struct BoxedCall {
  // Before the operator has run, and after.
  c10::ArrayRef<c10::IValue> arguments() const {
    return torch::jit::last(stack, plan.argument_count);
  }
  c10::ArrayRef<c10::IValue> results() const {
    return torch::jit::last(stack, plan.returned_arguments.size());
  }

  std::span<c10::IValue> mutable_arguments() { return std::span(stack).last(plan.argument_count); }

  // As size() and item() do.
  bool returns_only_numbers() const {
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

  virtual void on_call(BoxedCall& call) = 0;

 protected:
  // Hands the call to the next layer, or runs it after the last.
  void pass(BoxedCall& call) const;

  // The same, with `in_operator` true for the calls that the operator makes.
  void pass_operator(BoxedCall& call);
  bool in_operator() const { return in_operator_; }

  // Runs the call, past the remaining layers. The calls that it makes come to all of them again.
  static void run(BoxedCall& call);

 private:
  Layer* next_;
  c10::impl::IncludeDispatchKeyGuard key_;
  bool in_operator_ = false;
};

// While one lives, no layer gets this thread's calls.
struct SkipLayers : c10::impl::ExcludeDispatchKeyGuard {
  SkipLayers();
};

// Puts what `replace` gives in place of each defined tensor. Lists are copied first.
void replace_tensors(std::span<c10::IValue> values,
                     c10::function_ref<at::Tensor(const at::Tensor&)> replace);

}  // namespace fake_tensor::trace
