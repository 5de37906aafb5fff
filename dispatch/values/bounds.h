// The bounds on a chain of recipes, which keep a long loop from holding much memory, and a question
// about a model's output from running the model.
//
// At a bound, a chain of tiny tensors or of host data is computed, one that ran a network becomes
// unknown, and any other is computed only for a save or `materialize`. Depth counts the tensors
// along the longest path, and work the elements.
#pragma once

#include "dispatch/core/call.h"
#include "dispatch/values/recipe.h"
#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

// Past this, a chain that is past the bounds becomes unknown too.
inline constexpr int64_t kMaxDepthPastBounds = 32768;

// Notes what a new recipe comes from: host data, weights or a network, and under which settings.
void find_origin(const Call& call, Recipe& recipe);

// Fills in the estimates of a new recipe, from those of its sources.
void estimate_cost(Recipe& recipe);

// The first cause that takes a recipe past the bounds, other than the length of its chain.
std::optional<Unknown> why_past_bounds(const Recipe& recipe, const Call& call);

enum class Chain : uint8_t { kShort, kToComputeNow, kTooLong };
Chain judge_chain(const Recipe& recipe, const Options& options);

}  // namespace fake_tensor::dispatch
