// Runs operators on symbolic sizes, and works out which of their branches are real constraints.
#pragma once

#include "dispatch/trace/symbolic/probe.h"

namespace fake_tensor::symbolic {

// Runs a common view, whose kernel in libtorch takes only plain sizes, through as_strided, which
// takes symbolic ones. False for any other operator.
bool run_view(trace::BoxedCall& call);

// Gives a slice that may be cut short the bounds that it really has. Where PyTorch traces a program
// again, as AOTInductor does, it would otherwise take every size to be cut as the example's is.
void spell_out_slice(trace::BoxedCall& call);

// A kernel asks whether a size is 1 to choose strides, and whether it is under 2^31 to choose a
// backend, in the same way that it asks whether a slice fits. So each branch that the ranges do not
// decide is tried from its other side, on plain sizes. It becomes a guard only if the operator then
// fails or gives other sizes.
class Operators final : public trace::Layer {
 public:
  Dimensions& dimensions() { return dimensions_; }

 private:
  void on_call(trace::BoxedCall& call) override;
  void run_symbolic(trace::BoxedCall& call);
  void guard_branches(std::vector<Formula> branches, const Probe& probe,
                      c10::ArrayRef<c10::IValue> results);

  Dimensions dimensions_;
};

}  // namespace fake_tensor::symbolic
