#include "dispatch/values/evaluate.h"

#include <absl/container/flat_hash_set.h>
#include <absl/container/node_hash_map.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dispatch/core/components.h"
#include "dispatch/core/plan.h"
#include "dispatch/core/progress.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/run_recipe.h"
#include "dispatch/values/skipped_draws.h"

namespace fake_tensor::dispatch {
namespace {

using enum Bytes::Owner;

// Large results live only until their last use, unless they are needed again and again, as a data
// set is by each batch. A save reads each weight once, and must not end up holding all of them.
constexpr int kTimesBeforeKeeping = 1;
constexpr int kTimesBeforeKeepingForSaves = 4;
constexpr int kNeverKept = INT_MAX;

// One walk over a recipe and all that it needs.
class Evaluation {
 public:
  explicit Evaluation(int times_before_keeping) : times_before_keeping_(times_before_keeping) {}

  std::vector<Bytes> run(const std::shared_ptr<Recipe>& root, bool keep_root) {
    schedule(root);
    Progress progress("computing values", order_.size());
    for (const std::shared_ptr<Recipe>& recipe : order_) {
      // A user's kernel, or a signal handler inside one, may have asked for it meanwhile.
      if (recipe->results.empty()) compute(*recipe, keep_root && recipe == root);
      progress.advance();
    }
    return results_of(*root);
  }

 private:
  struct Pending {
    int uses = 0;
    bool expanded = false;
    bool scheduled = false;
    // Something needs it that will not itself be kept for being needed so often.
    bool has_new_user = false;
    std::vector<Bytes> results{};
  };

  bool is_needed_often(const Recipe& recipe) const {
    return recipe.times_computed >= times_before_keeping_;
  }

  // Orders the recipes so that each follows those it needs. Chains are too long for recursion.
  void schedule(const std::shared_ptr<Recipe>& root) {
    std::vector<std::shared_ptr<Recipe>> stack{root};
    pending_[root.get()] = {.uses = 1, .has_new_user = true};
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
        Pending& earlier = pending_[source.contents.recipe.get()];
        ++earlier.uses;
        earlier.has_new_user |= !is_needed_often(*recipe);
        stack.push_back(source.contents.recipe);
      }
      if (recipe->draw.previous == nullptr) continue;
      const std::shared_ptr<Recipe>& draw = last_unskipped(recipe->draw.previous);
      if (!draw->draw.generator_after) stack.push_back(draw);
    }
  }

  std::vector<Bytes>& results_of(Recipe& recipe) {
    if (recipe.results.empty()) return pending_[&recipe].results;
    Bytes& first = recipe.results[0];
    if (const char* change = recipe.watch ? recipe.watch->change_to(first.storage) : nullptr) {
      throw MissingBytes(
          {c10::str("the real tensor that ", recipe.plan != nullptr ? recipe.plan->name : "a copy",
                    " made it from ", change, " afterwards"),
           "Read or save the values before their source changes, or use a copy of the source.",
           /*may_be_assumed=*/false});
    }
    if (recipe.is_exposed && !is_readable(first.storage)) {
      throw MissingBytes({"it is mapped from a file that was overwritten", "Save to another path.",
                          /*may_be_assumed=*/false});
    }
    if (recipe.watch) first.owner = recipe.watch->is_file() ? kUser : kUserAndHashed;
    return recipe.results;
  }

  // With `may_steal`, a kept result that nobody else can reach is handed over and not copied. So
  // filling a tensor row by row takes time in proportion to its size.
  Bytes take(const Contents& contents, bool may_steal) {
    if (contents.recipe == nullptr) return {{}, {}, contents.unknown};
    Recipe& recipe = *contents.recipe;
    Pending& pending = pending_[&recipe];
    Bytes& result = results_of(recipe).at(contents.slot);
    const bool steals = may_steal && result.owner == kRecipe &&
                        contents.recipe.use_count() == (pending.scheduled ? 2 : 1);
    Bytes bytes = steals ? std::exchange(result, {}) : result;
    if (--pending.uses == 0) pending.results.clear();
    // A real source is on a GPU only where there is one.
    if (bytes.storage && !bytes.storage.device().is_cpu()) {
      throw MissingBytes({c10::str("it was made from a real tensor on ", bytes.storage.device()),
                          "Move that tensor to the CPU before the mode starts."});
    }
    return bytes;
  }

  static std::vector<Bytes> run_on_cpu(Recipe& recipe, std::vector<Bytes> sources) {
    std::string message;
    try {
      return run_recipe(recipe, std::move(sources));
    } catch (const MissingBytes&) {
      throw;
    } catch (const c10::Error& error) {
      message = error.what_without_backtrace();
    } catch (const std::exception& error) {
      if (recipe.plan->kernel != Kernel::kUser) throw;
      message = host().take_error(error);
    }
    throw MissingBytes(
        {c10::str("computing ", recipe.plan->name, " on the CPU failed (",
                  message.substr(0, message.find_first_of(".\n")), ")"),
         "Values come from the CPU's kernels, so give it arguments that those take.",
         /*may_be_assumed=*/!recipe.origin.is_host_data || recipe.plan->kernel == Kernel::kUser});
  }

  static void keep(Recipe& recipe, std::vector<Bytes> results) {
    for (Bytes& bytes : results) {
      if (!bytes.storage || (bytes.owner == kRecipe && bytes.storage.resizable())) continue;
      bytes.storage = copy_of_storage(bytes.storage);
      bytes.owner = kRecipe;
    }
    recipe.results = std::move(results);
    recipe.forget_sources();
  }

  void compute(Recipe& recipe, bool must_keep) {
    if (recipe.failure != nullptr) throw MissingBytes(*recipe.failure);
    must_keep |= recipe.own_largest <= kTinyElements || recipe.result_bytes <= kSmallBytes;
    const bool often = is_needed_often(recipe) && pending_[&recipe].has_new_user;
    must_keep |= std::ranges::any_of(recipe.sources, &Recipe::Source::in_place);
    std::vector<Bytes> sources;
    sources.reserve(recipe.sources.size());
    for (const Recipe::Source& source : recipe.sources) {
      sources.push_back(take(source.contents, source.written && (must_keep || often)));
    }
    if (recipe.draw.previous != nullptr) {
      recipe.draw.generator_before = skip_to_end_of(recipe.draw.previous);
      recipe.draw.previous = nullptr;
    }
    std::vector<Bytes> results = run_on_cpu(recipe, std::move(sources));
    recipe.draw.pending = recipe.draw.pending_drawn_elements =
        recipe.draw.pending_replayed_elements = 0;
    ++recipe.times_computed;
    if (!recipe.plan->copies && !recipe.origin.is_host_data) advance_work_clock(recipe.own_largest);
    // To refer to the user's weight again costs nothing, or for a save no more than to write it.
    const Bytes::Owner owner = results.at(0).owner;
    const bool is_free = owner == kUser || (owner != kRecipe && times_before_keeping_ > 1);
    if (must_keep || (often && !is_free)) {
      keep(recipe, std::move(results));
    } else if (pending_[&recipe].uses > 0) {
      pending_[&recipe].results = std::move(results);
    }
  }

  int times_before_keeping_;
  std::vector<std::shared_ptr<Recipe>> order_;
  absl::node_hash_map<const Recipe*, Pending> pending_;
};

std::vector<Bytes> evaluate(const std::shared_ptr<Recipe>& recipe, bool keep,
                            int times_before_keeping = kTimesBeforeKeeping) {
  // Declared first, so that the recipes it held are freed outside the lock.
  Evaluation evaluation(times_before_keeping);
  const std::lock_guard lock(recipes_lock());
  return evaluation.run(recipe, keep);
}

// What a network gives may be assumed, whatever keeps it from being computed.
Problem problem_of(const Recipe& recipe, const MissingBytes& missing) {
  Problem problem = missing.problem;
  problem.may_be_assumed |= recipe.origin.ran_layer;
  return problem;
}

// Nothing if it succeeds.
std::optional<Problem> try_to_compute(const std::shared_ptr<Recipe>& recipe, bool keep) {
  const ComputingForReal for_real;
  try {
    evaluate(recipe, keep, keep ? kTimesBeforeKeeping : kNeverKept);
    return std::nullopt;
  } catch (const MissingBytes& missing) {
    return problem_of(*recipe, missing);
  }
}

thread_local int computing_for_real = 0;

Reading of_symbolic_sizes() {
  return {{}, {"its sizes are symbolic", "Read it outside the traced code."}};
}

Reading read_components(const at::Tensor& tensor, Effort effort) {
  Components components = components_of(tensor);
  for (at::Tensor& part : components) {
    Reading reading = read(part, effort);
    if (!reading) return reading;
    part = std::move(reading.tensor);
  }
  const ComputingForReal for_real;
  return {with_components(tensor, components)};
}

}  // namespace

Lock& recipes_lock() {
  static Lock lock;
  return lock;
}

ComputingForReal::ComputingForReal()
    : keys_(c10::default_included_set, c10::default_excluded_set | c10::autograd_dispatch_keyset |
                                           c10::DispatchKeySet(c10::DispatchKey::Python)) {
  ++computing_for_real;
}

ComputingForReal::~ComputingForReal() { --computing_for_real; }

bool ComputingForReal::is_active() { return computing_for_real > 0; }

Reading read(const Contents& contents, const Geometry& geometry, Effort effort) {
  const bool needs_bytes = geometry.numel() > 0 && !geometry.bits.has(c10::DispatchKey::ZeroTensor);
  if (contents.recipe == nullptr && needs_bytes) return {{}, contents.unknown.explain()};
  if (needs_bytes && contents.recipe->is_past_bounds && effort == Effort::kBounded) {
    return {{},
            {contents.unknown.explain().cause,
             c10::str("A save or ", materialize_name(), " computes it all the same.")}};
  }
  const auto item_size = static_cast<int64_t>(geometry.dtype.itemsize());
  const bool is_save =
      effort == Effort::kAny && 2 * geometry.numel() * item_size > geometry.storage_bytes;
  const int times = effort == Effort::kAnyOnce ? kNeverKept
                    : is_save                  ? kTimesBeforeKeepingForSaves
                                               : kTimesBeforeKeeping;
  const ComputingForReal for_real;
  try {
    const Bytes bytes =
        needs_bytes ? evaluate(contents.recipe, false, times).at(contents.slot) : Bytes{};
    return {view_of(bytes, geometry)};
  } catch (const MissingBytes& missing) {
    return {{}, needs_bytes ? problem_of(*contents.recipe, missing) : missing.problem};
  }
}

Reading read(const at::Tensor& tensor, Effort effort) {
  if (has_components(tensor)) return read_components(tensor, effort);
  if (!is_fake(tensor)) {
    if (tensor.is_meta()) return {{}, {"it is a meta tensor", "Load real weights into it."}};
    const ComputingForReal for_real;
    return {tensor.cpu()};
  }
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
    return of_symbolic_sizes();
  }
  return read(fake_storage(tensor)->contents(), Geometry(tensor), effort);
}

Reading read(FakeStorage& storage, Effort effort) {
  const std::optional<int64_t> bytes = storage.sym_nbytes().maybe_as_int();
  if (!bytes) return of_symbolic_sizes();
  return read(storage.contents(), Geometry(*bytes, caffe2::TypeMeta::Make<uint8_t>()), effort);
}

Bytes bytes_of(const Contents& contents, std::string_view op) {
  const char* name = "a fake tensor on cpu";
  if (contents.recipe == nullptr) raise_unknown(op, {{name, contents.unknown.explain()}});
  try {
    const ComputingForReal for_real;
    return evaluate(contents.recipe, false, kNeverKept).at(contents.slot);
  } catch (const MissingBytes& missing) {
    raise_unknown(op, {{name, missing.problem}});
  }
}

at::Tensor values_to_save(std::string_view op, const std::string& name, const at::Tensor& tensor) {
  const Reading reading = read(tensor, Effort::kAny);
  if (!reading) raise_unknown(op, {{name, reading.problem}});
  return reading.tensor;
}

bool is_host_data(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.requires_grad()) return false;
  if (has_components(tensor)) return std::ranges::all_of(components_of(tensor), is_host_data);
  if (!is_fake(tensor)) return true;
  const std::shared_ptr<Recipe> recipe = fake_storage(tensor)->contents().recipe;
  return recipe != nullptr && recipe->origin.is_host_data;
}

bool is_cheap_to_read(const at::Tensor& tensor) {
  if (has_components(tensor)) return std::ranges::all_of(components_of(tensor), is_cheap_to_read);
  if (tensor.numel() > kCheapElements && !is_computing()) return false;
  if (!is_fake(tensor)) return tensor.is_cpu();
  const std::shared_ptr<Recipe> recipe = fake_storage(tensor)->contents().recipe;
  return recipe != nullptr && !recipe->is_past_bounds &&
         std::max({recipe->cost.work.load(), recipe->cost.largest.load(),
                   recipe->draw.pending_drawn_elements.load()}) <= kCheapElements;
}

void release_mapped_pages(const at::Tensor& fake) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::shared_ptr<Recipe> root = fake_storage(fake)->contents().recipe;
  const std::lock_guard lock(recipes_lock());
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
  std::optional<Problem> problem = try_to_compute(recipe, /*keep=*/true);
  if (!problem) return true;
  const std::lock_guard lock(recipes_lock());
  recipe->failure = std::make_unique<Problem>(std::move(*problem));
  recipe->forget_sources();
  return false;
}

bool compute_once(const std::shared_ptr<Recipe>& recipe) {
  return !try_to_compute(recipe, /*keep=*/false);
}

std::optional<at::Generator> generator_after(const std::shared_ptr<Recipe>& draw) {
  const std::lock_guard lock(recipes_lock());
  const std::shared_ptr<Recipe> start = last_unskipped(draw);
  if (!start->draw.generator_after && !compute_once(start)) return std::nullopt;
  return skip_to_end_of(draw);
}

}  // namespace fake_tensor::dispatch
