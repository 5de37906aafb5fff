// Runs a call with symbolic sizes again on plain ones, to see what it gives for them.
#pragma once

#include "dispatch/trace/layer.h"
#include "dispatch/trace/symbolic/dimensions.h"

namespace fake_tensor::symbolic {

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values);

struct Trial {
  Point point;
  torch::jit::Stack arguments;
  torch::jit::Stack results;
  std::exception_ptr error;
};

class Probe {
 public:
  // Call before the operator runs, which may change its arguments' sizes.
  explicit Probe(const trace::BoxedCall& call);

  const dispatch::Plan& plan() const { return plan_; }
  const torch::jit::Stack& arguments() const { return arguments_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }
  bool is_argument(const at::Tensor& tensor) const;

  Trial at(const Point& point) const;

 private:
  const dispatch::Plan& plan_;
  torch::jit::Stack arguments_;
  torch::jit::Stack before_;
  std::vector<at::Tensor> tensors_ = tensors_in(arguments_);
};

std::vector<int64_t> sizes_at(c10::SymIntArrayRef sizes, const Point& point);

// What sets the trial apart from these symbolic results, for a message. Empty if nothing does.
std::string difference(const Trial& trial, c10::ArrayRef<c10::IValue> results);

// Symbolic results for an operator whose kernel takes only plain sizes. Runs it at sizes across the
// declared ranges, and looks for a simple function of its arguments' sizes that gives each size of
// its results, and the layout of a view. Throws what the operator throws for the example, or an
// error that names the size for which there is none.
torch::jit::Stack fit_results(const Probe& probe, const Dimensions& dimensions);

}  // namespace fake_tensor::symbolic
