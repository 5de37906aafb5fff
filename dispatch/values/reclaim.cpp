#include "dispatch/values/reclaim.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "dispatch/compat/fields.h"
#include "dispatch/compat/per_thread.h"
#include "dispatch/core/plan.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

constexpr int64_t kBytesBetweenSweeps = int64_t{64} << 20;
// A holder is a recipe that keeps this many times the size of its own results alive.
constexpr int64_t kHolderRatio = 4;
// A network that takes more work is not run for this. Its result becomes unknown.
constexpr int64_t kMaxNetworkWork = 16 * kCheapElements;

using Recipes = std::vector<std::shared_ptr<Recipe>>;

struct Holders {
  std::vector<std::weak_ptr<Recipe>> recipes;
  size_t after_last_sweep = 0;
  int64_t bytes_since = 0;
};

// The holders, and the recipes that only they lead to. Each of those follows all that use it.
std::vector<const Recipe*> owned_by(const Recipes& holders) {
  std::vector<const Recipe*> owned;
  for (const auto& holder : holders) owned.push_back(holder.get());
  absl::flat_hash_map<const Recipe*, long> links;
  for (size_t next = 0; next < owned.size(); ++next) {
    for (const Recipe::Source& source : owned[next]->sources) {
      const std::shared_ptr<Recipe>& earlier = source.contents.recipe;
      if (earlier && ++links[earlier.get()] == earlier.use_count()) owned.push_back(earlier.get());
    }
  }
  return owned;
}

// Those of `owned` that lead to a real tensor which its user has let go of.
absl::flat_hash_set<const Recipe*> leading_to_orphans(const std::vector<const Recipe*>& owned) {
  const auto real_memory_of = [](const Recipe& recipe) {
    const bool is_real_tensor = recipe.cost.held_bytes > 0 && !recipe.results.empty();
    return is_real_tensor ? &recipe.results[0].storage : nullptr;
  };
  absl::flat_hash_map<const c10::StorageImpl*, size_t> uses;
  for (const Recipe* recipe : owned) {
    if (const c10::Storage* memory = real_memory_of(*recipe))
      ++uses[memory->unsafeGetStorageImpl()];
  }
  absl::flat_hash_set<const Recipe*> found;
  for (auto next = owned.rbegin(); next != owned.rend(); ++next) {
    const c10::Storage* memory = real_memory_of(**next);
    const auto is_found = [&](const auto& one) {
      return found.contains(one.contents.recipe.get());
    };
    if (memory != nullptr ? uses[memory->unsafeGetStorageImpl()] == compat::owners_of(*memory)
                          : std::ranges::any_of((*next)->sources, is_found)) {
      found.insert(*next);
    }
  }
  return found;
}

void sweep(Holders& holders) {
  Recipes alive;
  std::vector<std::vector<Recipe::Source>> freed_outside_the_lock;
  const std::lock_guard lock(recipes_lock());
  for (const auto& weak : std::exchange(holders.recipes, {})) {
    if (auto recipe = weak.lock(); recipe && recipe->results.empty()) alive.push_back(recipe);
  }
  const auto with_orphans = leading_to_orphans(owned_by(alive));
  for (const std::shared_ptr<Recipe>& recipe : alive) {
    if (!with_orphans.contains(recipe.get())) {
      holders.recipes.push_back(recipe);
    } else if (recipe->origin.ran_layer && recipe->cost.work > kMaxNetworkWork) {
      recipe->failure = std::make_unique<Problem>(
          Problem{"the computation behind " + recipe->plan->name +
                      " was dropped, to free the host tensors that only it kept alive",
                  "Read the value in the step that makes it."});
      freed_outside_the_lock.push_back(std::exchange(recipe->sources, {}));
    } else {
      compute_now(recipe);
    }
  }
  holders.after_last_sweep = holders.recipes.size();
  holders.bytes_since = 0;
}

}  // namespace

void reclaim_behind(const std::shared_ptr<Recipe>& recipe) {
  const int64_t held = recipe->cost.held_bytes.load(std::memory_order_relaxed);
  // To quantize a weight is much work that nobody may ask for. An average of many is not left to
  // hold them all, nor is the norm of each.
  int64_t own = recipe->result_bytes;
  for (const Recipe::Input& input : recipe->inputs) {
    if (recipe->is_past_bounds && own > kSmallBytes)
      own = std::max(own, input.geometry.storage_bytes);
  }
  if (held <= kSmallBytes || held / kHolderRatio < own || recipe->draw.previous != nullptr) return;
  recipe->cost.held_bytes.store(0, std::memory_order_relaxed);
  auto& holders = compat::per_thread<Holders>();
  holders.recipes.push_back(recipe);
  holders.bytes_since += std::min(held, kBytesBetweenSweeps);
  // The second condition keeps the time of all sweeps in proportion to the number of recipes.
  if (holders.bytes_since >= kBytesBetweenSweeps &&
      2 * holders.recipes.size() > 3 * holders.after_last_sweep) {
    sweep(holders);
  }
}

}  // namespace fake_tensor::dispatch
