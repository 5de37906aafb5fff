// Works out the results of a call that the cache does not know.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

enum class Inferred : uint8_t {
  kDirectly,
  kThroughOtherOperators,  // whose calls have followed the values already
};

// Asks our rule, else libtorch's C++ kernel, else the kernel that a user registered.
Inferred infer(const Invocation& call, Outputs& outputs);

// Runs the operator's own CompositeImplicitAutograd kernel, if that is all it has.
bool decompose(const Plan& plan, torch::jit::Stack& stack);

}  // namespace fake_tensor::dispatch
