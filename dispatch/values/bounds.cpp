#include "dispatch/values/bounds.h"

#include "dispatch/compat/autograd.h"
#include "dispatch/core/plan.h"

namespace fake_tensor::dispatch {
namespace {

using Reason = Unknown::Reason;

constexpr int64_t kMaxTinyDepth = 256;
constexpr int64_t kMaxDepth = 4096;
constexpr int64_t kMaxWorkInLimits = 32;

// As when integers are divided.
bool may_use_default_dtype(const Recipe& recipe) {
  const auto same_dtype = [&](const Recipe::Input& input) {
    return !input.geometry.wrapped_number &&
           input.geometry.dtype == recipe.outputs[0].geometry.dtype;
  };
  return recipe.plan->device == Plan::kAbsent && !recipe.outputs.empty() &&
         recipe.outputs[0].geometry.dtype == recipe.default_dtype &&
         std::none_of(recipe.inputs.begin(), recipe.inputs.end(), same_dtype);
}

}  // namespace

void estimate_cost(Recipe& recipe) {
  const int64_t own_work = recipe.plan->copies ? 0 : recipe.own_largest;
  int64_t depth = 0;
  int64_t work = own_work;
  int64_t largest = recipe.own_largest;
  int64_t drawn = 0;
  int64_t held = 0;
  recipe.ran_layer = recipe.plan->traits.is_layer || compat::in_backward();
  const int64_t now = advance_work_clock(own_work);
  int64_t begun = own_work > 0 ? now : Recipe::kNever;
  for (const Recipe::Source& source : recipe.sources) {
    const Recipe* earlier = source.contents.recipe.get();
    if (earlier == nullptr) continue;
    depth = std::max(depth, earlier->depth.load(std::memory_order_relaxed));
    work = std::min(work + earlier->work.load(std::memory_order_relaxed), int64_t{1} << 60);
    largest = std::max(largest, earlier->largest.load(std::memory_order_relaxed));
    drawn = std::max(drawn, earlier->pending_drawn_elements.load(std::memory_order_relaxed));
    held = std::min(held + earlier->held_bytes.load(std::memory_order_relaxed), int64_t{1} << 60);
    recipe.ran_layer |= earlier->ran_layer;
    begun = std::min(begun, earlier->begun.load(std::memory_order_relaxed));
  }
  // The sum counts a recipe once for each path to it, and so doubles at each residual connection.
  // All that was done since the work began is another upper bound.
  if (work > kCheapElements)
    work = std::min(work, std::max(now - begun + own_work, kCheapElements));
  // Capped, so that one call on a list of thousands of tensors is still followed.
  const int64_t own_depth = std::clamp<int64_t>(std::ssize(recipe.inputs), 1, kMaxTinyDepth);
  recipe.depth.store(depth + own_depth, std::memory_order_relaxed);
  recipe.work.store(work, std::memory_order_relaxed);
  recipe.largest.store(largest, std::memory_order_relaxed);
  recipe.pending_drawn_elements.store(drawn, std::memory_order_relaxed);
  recipe.held_bytes.store(held, std::memory_order_relaxed);
  recipe.begun.store(begun, std::memory_order_relaxed);
}

std::optional<Unknown> why_costly(const Recipe& recipe, const Options& options) {
  for (const Recipe::Source& source : recipe.sources) {
    if (source.contents.recipe == nullptr || !source.contents.recipe->is_costly) continue;
    return source.contents.unknown;
  }
  if (recipe.plan->copies || recipe.own_largest <= options.known_value_limit) return std::nullopt;
  return Unknown{recipe.plan, nullptr, Reason::kTooLarge};
}

Chain judge_chain(const Recipe& recipe, const Options& options) {
  const bool tiny = recipe.largest <= kTinyElements;
  // A default dtype other than float32 is usually set for a moment, while a model is built.
  if (tiny && recipe.default_dtype != c10::kFloat && may_use_default_dtype(recipe)) {
    return Chain::kToComputeNow;
  }
  const int64_t allowance = std::max(options.known_value_limit, kTinyElements);
  if (recipe.depth <= (tiny ? kMaxTinyDepth : kMaxDepth) &&
      recipe.work / kMaxWorkInLimits <= allowance) {
    return Chain::kShort;
  }
  const bool cheap = recipe.own_largest <= kTinyElements && recipe.work <= allowance;
  return tiny || cheap ? Chain::kToComputeNow : Chain::kTooLong;
}

}  // namespace fake_tensor::dispatch
