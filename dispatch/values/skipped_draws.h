// Moves the CPU generator past draws without making their numbers, so that the last weight of a
// large model costs no more to compute than the first.
#pragma once

#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {

bool can_skip(const Recipe& draw);

// Leaves `generator` as that draw would.
void skip(const Recipe& draw, const at::Generator& generator);

// The latest draw, up to this one, whose end is known or has to be computed. The caller of these
// two holds the lock on recipes.
const std::shared_ptr<Recipe>& last_unskipped(const std::shared_ptr<Recipe>& draw);
// The generator after `draw`, given that after `last_unskipped(draw)`.
std::optional<at::Generator> skip_to_end_of(const std::shared_ptr<Recipe>& draw);

}  // namespace fake_tensor::dispatch
