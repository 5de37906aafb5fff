#include "dispatch/values/evaluate.h"

#include <absl/container/flat_hash_set.h>
#include <absl/container/node_hash_map.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dispatch/core/plan.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

// Recipes are shared between threads, and computing one changes it.
std::mutex& recipes_mutex() {
  static auto* const mutex = new std::mutex();
  return *mutex;
}

// One walk over a recipe and all that it needs. Large results live only until their last use.
class Evaluation {
 public:
  std::vector<Bytes> run(const std::shared_ptr<Recipe>& root, bool keep_root) {
    schedule(root);
    for (const std::shared_ptr<Recipe>& recipe : order_) {
      compute(*recipe, recipe->own_largest <= kTinyElements || (keep_root && recipe == root));
    }
    return results_of(*root);
  }

 private:
  struct Pending {
    int uses = 0;
    bool expanded = false;
    bool scheduled = false;
    std::vector<Bytes> results;
  };

  // Orders the recipes so that each follows those it needs. Chains are too long for recursion.
  void schedule(const std::shared_ptr<Recipe>& root) {
    std::vector<std::shared_ptr<Recipe>> stack{root};
    pending_[root.get()].uses = 1;
    while (!stack.empty()) {
      const std::shared_ptr<Recipe> recipe = stack.back();
      Pending& pending = pending_[recipe.get()];
      if (pending.expanded || !recipe->results.empty()) {
        if (pending.expanded && !std::exchange(pending.scheduled, true)) order_.push_back(recipe);
        stack.pop_back();
        continue;
      }
      pending.expanded = true;
      for (const Recipe::Source& source : recipe->sources) {
        if (source.contents.recipe == nullptr) continue;
        ++pending_[source.contents.recipe.get()].uses;
        stack.push_back(source.contents.recipe);
      }
      if (recipe->previous_draw != nullptr && !recipe->previous_draw->generator_after) {
        stack.push_back(recipe->previous_draw);
      }
    }
  }

  const std::vector<Bytes>& results_of(const Recipe& recipe) {
    if (recipe.watch && !recipe.watch->holds(recipe.results[0].storage)) {
      throw MissingBytes(c10::str("the real tensor that ",
                                  recipe.plan != nullptr ? recipe.plan->name : "a copy",
                                  " made it from was written to afterwards"));
    }
    return recipe.results.empty() ? pending_[&recipe].results : recipe.results;
  }

  Bytes take(const Contents& contents) {
    if (contents.recipe == nullptr) return {{}, {}, contents.unknown};
    Bytes bytes = results_of(*contents.recipe)[contents.slot];
    Pending& pending = pending_[contents.recipe.get()];
    if (--pending.uses == 0) pending.results.clear();
    // A real source is on a GPU only where there is one.
    if (bytes.storage && !bytes.storage.device().is_cpu()) {
      throw MissingBytes(c10::str("it was made from a real tensor on ", bytes.storage.device()));
    }
    return bytes;
  }

  void compute(Recipe& recipe, bool keep) {
    std::vector<Bytes> sources;
    sources.reserve(recipe.sources.size());
    for (const Recipe::Source& source : recipe.sources) sources.push_back(take(source.contents));
    if (recipe.previous_draw != nullptr) {
      recipe.generator_before = recipe.previous_draw->generator_after;
      recipe.previous_draw = nullptr;
    }
    std::vector<Bytes> results;
    try {
      results = run_recipe(recipe, std::move(sources), /*may_share=*/!keep);
    } catch (const c10::Error& error) {
      const std::string message = error.what_without_backtrace();
      throw MissingBytes(c10::str("computing ", recipe.plan->name, " on the CPU failed (",
                                  message.substr(0, message.find_first_of(".\n")), ")"));
    }
    recipe.pending_draws = recipe.pending_drawn_elements = 0;
    if (!recipe.plan->copies) advance_work_clock(recipe.own_largest);
    if (keep) {
      recipe.results = std::move(results);
      recipe.sources.clear();
      recipe.arguments.clear();
      recipe.depth = recipe.work = recipe.largest = 0;
      recipe.begun = Recipe::kNever;
    } else if (pending_[&recipe].uses > 0) {
      pending_[&recipe].results = std::move(results);
    }
  }

  std::vector<std::shared_ptr<Recipe>> order_;
  absl::node_hash_map<const Recipe*, Pending> pending_;
};

std::vector<Bytes> evaluate(const std::shared_ptr<Recipe>& recipe, bool keep) {
  // Declared first, so that the recipes it held are freed outside the lock.
  Evaluation evaluation;
  const std::lock_guard lock(recipes_mutex());
  return evaluation.run(recipe, keep);
}

}  // namespace

ComputingForReal::ComputingForReal()
    : keys_(c10::default_included_set, c10::default_excluded_set | c10::autograd_dispatch_keyset |
                                           c10::DispatchKeySet(c10::DispatchKey::Python)) {}

Reading read(const at::Tensor& tensor) {
  if (!is_fake(tensor)) {
    if (tensor.is_meta()) return {{}, "it is a meta tensor"};
    const ComputingForReal for_real;
    return {tensor.cpu(), ""};
  }
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
    return {{}, "its sizes are symbolic"};
  }
  const Contents contents = fake_storage(tensor)->contents();
  const bool needs_bytes = tensor.numel() > 0 && !tensor._is_zerotensor();
  if (contents.recipe == nullptr && needs_bytes) return {{}, contents.unknown.explain()};
  const ComputingForReal for_real;
  try {
    const Bytes bytes = needs_bytes ? evaluate(contents.recipe, false)[contents.slot] : Bytes{};
    return {view_of(bytes, Geometry(tensor)), ""};
  } catch (const MissingBytes& missing) {
    return {{}, missing.what()};
  }
}

bool is_cheap_to_read(const at::Tensor& tensor) {
  if (tensor.numel() > kCheapElements) return false;
  if (!is_fake(tensor)) return tensor.is_cpu();
  const std::shared_ptr<Recipe> recipe = fake_storage(tensor)->contents().recipe;
  return recipe != nullptr && std::max({recipe->work.load(), recipe->largest.load(),
                                        recipe->pending_drawn_elements.load()}) <= kCheapElements;
}

void release_mapped_pages(const at::Tensor& fake) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::shared_ptr<Recipe> root = fake_storage(fake)->contents().recipe;
  const std::lock_guard lock(recipes_mutex());
  std::vector<const Recipe*> stack{root.get()};
  absl::flat_hash_set<const Recipe*> seen{nullptr};
  while (!stack.empty()) {
    const Recipe* recipe = stack.back();
    stack.pop_back();
    if (!seen.insert(recipe).second) continue;
    for (const auto& source : recipe->sources) stack.push_back(source.contents.recipe.get());
    for (const Bytes& bytes : recipe->results) {
      if (!bytes.storage || bytes.storage.resizable()) continue;
      // Unlike MADV_DONTNEED this loses nothing, should the mapping have been written to.
      const auto start = reinterpret_cast<uintptr_t>(bytes.storage.data());
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      madvise(reinterpret_cast<void*>(start - start % page), start % page + bytes.storage.nbytes(),
              MADV_PAGEOUT);
    }
  }
}

bool compute_now(const std::shared_ptr<Recipe>& recipe) {
  const ComputingForReal for_real;
  try {
    evaluate(recipe, true);
    return true;
  } catch (const MissingBytes&) {
    return false;
  }
}

std::optional<at::Generator> generator_after(const std::shared_ptr<Recipe>& draw) {
  const auto known = [&] {
    const std::lock_guard lock(recipes_mutex());
    return draw->generator_after;
  };
  if (!known()) compute_now(draw);
  return known();
}

}  // namespace fake_tensor::dispatch
