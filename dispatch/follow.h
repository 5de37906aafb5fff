// Follows what a call did to the values of its tensors, without computing them.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

// Gives each new or written storage a recipe, or the reason why its values are unknown.
void follow_values(const Invocation& call, const Outputs& outputs);

}  // namespace fake_tensor::dispatch
