// Random draws on the CPU, from the mode's private copy of the default generator.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// Says which generator the recipe draws from. False when it cannot be given one.
bool attach_generator(const std::shared_ptr<Recipe>& recipe, Mode& mode);

// The private generator, after every draw so far.
at::Generator private_generator(Mode& mode);

// Later draws start from a copy of `generator`.
void reset_private_generator(Mode& mode, const at::Generator& generator);

}  // namespace fake_tensor::dispatch
