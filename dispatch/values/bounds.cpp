#include "dispatch/values/bounds.h"

#include "dispatch/compat/autograd.h"
#include "dispatch/core/plan.h"

namespace fake_tensor::dispatch {
namespace {

using Reason = Unknown::Reason;

constexpr int64_t kMaxTinyDepth = 256;
constexpr int64_t kMaxDepth = 4096;
constexpr int64_t kMaxWorkInLimits = 32;

}  // namespace

void find_origin(const Call& call, Recipe& recipe) {
  const auto is_parameter = [](const Operand& operand) {
    return operand.tensor->requires_grad() ||
           (host().is_parameter != nullptr && host().is_parameter(*operand.tensor));
  };
  recipe.origin.ran_layer = compat::in_backward();
  recipe.origin.is_host_data = call.device.is_cpu() && !recipe.origin.ran_layer &&
                               !recipe.origin.is_guess &&
                               std::ranges::none_of(call.operands, is_parameter);
  for (const Recipe::Source& source : recipe.sources) {
    if (source.contents.recipe == nullptr) continue;
    recipe.origin.ran_layer |= source.contents.recipe->origin.ran_layer;
    recipe.origin.is_host_data &= source.contents.recipe->origin.is_host_data;
  }
  recipe.origin.ran_layer |= recipe.plan->traits.is_layer && !recipe.origin.is_host_data;
  recipe.settings = Settings::now(recipe.plan->traits.work != meta::Work::kElementwise);
}

void estimate_cost(Recipe& recipe) {
  const int64_t own_work =
      recipe.plan->copies || recipe.origin.is_host_data ? 0 : recipe.own_largest;
  int64_t depth = 0;
  int64_t work = own_work;
  int64_t largest = recipe.own_largest;
  int64_t drawn = 0;
  int64_t held = 0;
  const int64_t now = advance_work_clock(own_work);
  int64_t begun = own_work > 0 ? now : Recipe::kNever;
  for (const Recipe::Source& source : recipe.sources) {
    const Recipe* earlier = source.contents.recipe.get();
    if (earlier == nullptr) continue;
    depth = std::max(depth, earlier->cost.depth.load(std::memory_order_relaxed));
    work = std::min(work + earlier->cost.work.load(std::memory_order_relaxed), int64_t{1} << 60);
    largest = std::max(largest, earlier->cost.largest.load(std::memory_order_relaxed));
    drawn = std::max(drawn, earlier->draw.pending_drawn_elements.load(std::memory_order_relaxed));
    held =
        std::min(held + earlier->cost.held_bytes.load(std::memory_order_relaxed), int64_t{1} << 60);
    begun = std::min(begun, earlier->cost.begun.load(std::memory_order_relaxed));
  }
  // The sum counts a recipe once for each path to it, and so doubles at each residual connection.
  // All that was done since the work began is another upper bound.
  if (work > kCheapElements)
    work = std::min(work, std::max(now - begun + own_work, kCheapElements));
  // Capped, so that one call on a list of thousands of tensors is still followed.
  const int64_t own_depth = std::clamp<int64_t>(std::ssize(recipe.inputs), 1, kMaxTinyDepth);
  recipe.cost.depth.store(depth + own_depth, std::memory_order_relaxed);
  recipe.cost.work.store(work, std::memory_order_relaxed);
  recipe.cost.largest.store(largest, std::memory_order_relaxed);
  recipe.draw.pending_drawn_elements.store(drawn, std::memory_order_relaxed);
  recipe.cost.held_bytes.store(held, std::memory_order_relaxed);
  recipe.cost.begun.store(begun, std::memory_order_relaxed);
}

std::optional<Unknown> why_past_bounds(const Recipe& recipe, const Call& call) {
  for (const Recipe::Source& source : recipe.sources) {
    if (source.contents.recipe == nullptr || !source.contents.recipe->is_past_bounds) continue;
    return source.contents.unknown;
  }
  const bool has_limit = !recipe.plan->copies && (call.device.is_cuda() || recipe.origin.ran_layer);
  if (!has_limit || recipe.own_largest <= call.mode.options.known_value_limit) return std::nullopt;
  return Unknown{recipe.plan, nullptr, Reason::kTooLarge};
}

Chain judge_chain(const Recipe& recipe, const Options& options) {
  const bool tiny = recipe.cost.largest <= kTinyElements;
  // Half of the depth is left for what a GPU does with the data.
  if (recipe.origin.is_host_data) {
    return recipe.cost.depth <= (tiny ? kMaxTinyDepth : kMaxDepth / 2) ? Chain::kShort
                                                                       : Chain::kToComputeNow;
  }
  const int64_t allowance = std::max(options.known_value_limit, kTinyElements);
  if (recipe.cost.depth <= (tiny ? kMaxTinyDepth : kMaxDepth) &&
      recipe.cost.work / kMaxWorkInLimits <= allowance) {
    return Chain::kShort;
  }
  const bool cheap = recipe.own_largest <= kTinyElements && recipe.cost.work <= allowance;
  return tiny || cheap ? Chain::kToComputeNow : Chain::kTooLong;
}

}  // namespace fake_tensor::dispatch
