// Frees the host tensors that nothing but recipes keeps alive.
//
// A running sum or a list of losses would hold every batch that went into it, where a real run
// holds only the small results. So those are computed, once their batches have no other owner.
#pragma once

#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {

// To be told of each new recipe. From time to time it computes or drops earlier ones.
void reclaim_behind(const std::shared_ptr<Recipe>& recipe);

}  // namespace fake_tensor::dispatch
