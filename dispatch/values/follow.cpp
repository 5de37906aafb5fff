#include "dispatch/values/follow.h"

#include "dispatch/values/bounds.h"
#include "dispatch/values/draws.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/reclaim.h"

namespace fake_tensor::dispatch {
namespace {

using meta::Values;
using Reason = Unknown::Reason;

bool is_and_or(const Plan& plan) {
  return plan.traits.values == Values::kAnd || plan.traits.values == Values::kOr;
}

// `x & False` and `x | True` are known whatever x is. A loop that stops at a maximum length or at
// an unknown end token ends by this. Returns the operand that does not matter, if there is one.
const Operand* absorbed_operand(const Call& call) {
  if (!is_and_or(call.plan)) return nullptr;
  if (call.operands.size() != 2 || call.symbolic || call.operands[0].tensor->is_floating_point()) {
    return nullptr;
  }
  const bool is_or = call.plan.traits.values == Values::kOr;
  const auto recipe_of = [](const Operand& operand) {
    return operand.storage != nullptr ? operand.storage->contents().recipe : nullptr;
  };
  const auto is_unknown = [&](const Operand& one) {
    const std::shared_ptr<Recipe> recipe = recipe_of(one);
    return one.storage != nullptr && (recipe == nullptr || recipe->is_past_bounds);
  };
  const bool first_unknown = is_unknown(call.operands[0]);
  const Operand& absorbed = call.operands[first_unknown ? 0 : 1];
  const Operand& other = call.operands[first_unknown ? 1 : 0];
  if (!is_unknown(absorbed) || is_unknown(other)) return nullptr;
  if (is_or && absorbed.tensor->scalar_type() != c10::kBool) return nullptr;
  const std::shared_ptr<Recipe> recipe = recipe_of(other);
  if ((recipe != nullptr ? recipe->cost.largest.load() : 0) > kTinyElements) return nullptr;
  if (other.tensor->numel() > kTinyElements) return nullptr;
  const Reading reading = read(*other.tensor);
  if (!reading || (is_or && other.tensor->scalar_type() != c10::kBool)) return nullptr;
  const ComputingForReal for_real;
  return reading.tensor.ne(0).eq(is_or).all().item<bool>() ? &absorbed : nullptr;
}

// As in `buffer[indices] = rows`, where the buffer is from `empty` and not yet whole.
bool is_filled_by_index(const Call& call, const Operand& operand) {
  if (call.plan.traits.values != Values::kScattered || operand.argument->position != 0 ||
      !operand.written || operand.storage == nullptr || call.argument("accumulate") == true ||
      !call.argument("reduce").isNone()) {
    return false;
  }
  const Contents contents = operand.storage->contents();
  return contents.recipe != nullptr ? contents.recipe->origin.rest_unknown.has_value()
                                    : contents.unknown.reason == Reason::kUninitialized;
}

bool is_read(const Call& call, const Operand& operand, const Operand* absorbed) {
  return &operand != absorbed && operand.argument->read &&
         (call.symbolic || operand.tensor->numel() > 0) && !is_filled_by_index(call, operand);
}

// Whether a user's operator can be run later, on other tensors with the same values.
bool can_replay(const Call& call) {
  using enum c10::DispatchKey;
  const auto has_kernel = [&](auto key) { return call.plan.op.hasKernelForDispatchKey(key); };
  const auto has_state = [](const c10::IValue& value) {
    return value.isObject() || value.isPyObject() || value.isCapsule();
  };
  return !call.plan.talks_to_ranks && std::ranges::none_of(call.arguments, has_state) &&
         (has_kernel(CPU) || has_kernel(CompositeExplicitAutograd) ||
          has_kernel(CompositeExplicitAutogradNonFunctional));
}

std::optional<Unknown> why_unknown(const Call& call, const FreshTensors& fresh,
                                   const Operand* absorbed) {
  const Plan& plan = call.plan;
  const auto here = [&](Reason reason) { return Unknown{&plan, nullptr, reason}; };
  if (plan.traits.values == Values::kUninitialized) return here(Reason::kUninitialized);
  if (plan.traits.values == Values::kNotRun) return here(Reason::kCompiledKernel);
  if (plan.kernel == Kernel::kUser && !can_replay(call)) return here(Reason::kOpaque);
  for (const Operand& operand : call.operands) {
    if (operand.storage == nullptr || !is_read(call, operand, absorbed)) continue;
    Unknown unknown;
    if (operand.storage->is_unknown(unknown)) return unknown;
    if (const auto rest = unwritten_part(call, operand)) return rest;
  }
  const bool may_draw = call.device.is_cpu() || call.mode.options.cuda_draws == CudaDraws::kCpu;
  if (!may_draw && plan.draws_random_numbers(call.arguments)) return here(Reason::kRandom);
  if (is_symbolic(call, fresh)) return here(Reason::kSymbolic);
  return std::nullopt;
}

void mark_unknown(const Call& call, const FreshTensors& fresh, const Unknown& unknown) {
  for (const Fresh& output : fresh) {
    fake_storage(*output.tensor)->set_contents({nullptr, 0, unknown});
  }
  if (!call.plan.writes) return;
  for (const Operand& operand : call.operands) {
    if (!operand.written || operand.storage == nullptr) continue;
    if (!call.symbolic && operand.tensor->numel() == 0) continue;
    const Contents before = operand.storage->contents();
    Unknown after = unknown;
    after.writer = before.recipe != nullptr ? &call.plan : before.unknown.writer;
    operand.storage->set_contents({nullptr, 0, after});
  }
}

// Real memory is at first taken as it comes, which suits a recipe that is computed at once.
Contents contents_to_read(const Operand& operand) {
  if (operand.storage != nullptr) return operand.storage->contents();
  const c10::Storage& real = operand.tensor->storage();
  return operand.kind == Operand::Kind::kNumber ? contents_of(real) : contents_of_exposed(real);
}

// Returns the storage behind each of the recipe's sources, null for a real one.
absl::InlinedVector<FakeStorage*, 4> record(const Call& call, const FreshTensors& fresh,
                                            const Operand* absorbed, Recipe& recipe) {
  absl::InlinedVector<FakeStorage*, 4> storages;
  recipe.plan = &call.plan;
  recipe.own_largest = largest_tensor(call, fresh);
  recipe.arguments = call.arguments.vec();
  recipe.inputs.reserve(call.operands.size());
  recipe.sources.reserve(call.operands.size());
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = *operand.tensor;
    const TensorArgument& argument = *operand.argument;
    const bool read = is_read(call, operand, absorbed);
    const auto source = static_cast<uint32_t>(
        operand.storage == nullptr
            ? std::ssize(storages)
            : std::find(storages.begin(), storages.end(), operand.storage) - storages.begin());
    if (source == storages.size()) {
      storages.push_back(operand.storage);
      recipe.sources.emplace_back();
    }
    auto& [contents, written, in_place] = recipe.sources[source];
    in_place |=
        operand.written && (operand.storage == nullptr || is_in_its_memory(*operand.storage));
    const bool is_partly_kept =
        operand.written && (!covers_storage(tensor) || is_filled_by_index(call, operand));
    // What is neither read nor partly kept must not hold the old value's chain alive.
    if (contents.recipe == nullptr && (read || is_partly_kept || in_place)) {
      contents = contents_to_read(operand);
    }
    if (is_partly_kept) {
      recipe.origin.rest_unknown =
          contents.recipe ? contents.recipe->origin.rest_unknown : contents.unknown;
    }
    recipe.inputs.push_back({Geometry(tensor), source, operand.index, argument.position,
                             argument.is_list, read, operand.written});
    if (operand.written && !std::exchange(written, true)) {
      recipe.result_bytes += recipe.inputs.back().geometry.storage_bytes;
    }
    put_operand(recipe.arguments[argument.position], argument.is_list, operand.index, at::Tensor());
  }
  for (const Fresh& output : fresh) {
    recipe.outputs.push_back({Geometry(*output.tensor), output.index});
    recipe.result_bytes += recipe.outputs.back().geometry.storage_bytes;
  }
  return storages;
}

const c10::Storage* large_memory(const Recipe::Source& source) {
  const c10::Storage* real = exposed_memory(source.contents);
  return real != nullptr && real->nbytes() > kSmallBytes && real->device().is_cpu() ? real
                                                                                    : nullptr;
}

// As `data[indices]` does for a batch. To compute it at once takes less than to watch all `data`.
bool picks_from_real_memory(const Call& call, const Recipe& recipe) {
  const std::string_view indices = call.plan.traits.indices.argument;
  const auto is_cheap_index = [&](const Operand& operand) {
    return operand.name_in(call.plan) == indices && is_cheap_to_read(*operand.tensor);
  };
  return !indices.empty() && !call.plan.writes && large_memory(recipe.sources[0]) != nullptr &&
         recipe.result_bytes <= recipe.inputs[0].geometry.storage_bytes &&
         std::all_of(call.operands.begin() + 1, call.operands.end(), is_cheap_index);
}

// Others must see a write to shared memory, and may change that memory right after it is read.
bool cannot_wait(const Call& call, const Recipe& recipe) {
  const auto is_urgent = [&](const Recipe::Source& source) {
    return source.in_place || (recipe.origin.is_host_data && large_memory(source) != nullptr &&
                               is_foreign(*large_memory(source)));
  };
  // A user's kernel may consult any state of the program.
  const bool is_users = call.plan.kernel == Kernel::kUser && call.plan.row == nullptr;
  return (is_users && recipe.origin.is_host_data && !call.plan.random) ||
         std::ranges::any_of(recipe.sources, is_urgent) || picks_from_real_memory(call, recipe);
}

// Makes a recipe that is computed later see real memory as it is now.
void hold_real_sources(Recipe& recipe) {
  for (uint32_t index = 0; index < recipe.sources.size(); ++index) {
    auto& [contents, written, in_place] = recipe.sources[index];
    if (exposed_memory(contents) == nullptr) continue;
    Spans spans;
    for (const Recipe::Input& input : recipe.inputs) {
      if (input.source == index) spans.push_back(input.geometry.span());
    }
    contents = contents_for_reader(std::move(contents), recipe.plan,
                                   written ? std::nullopt : std::optional(std::move(spans)));
    recipe.cost.held_bytes += contents.recipe->cost.held_bytes;
  }
}

void set_results(const Call& call, const FreshTensors& fresh,
                 const absl::InlinedVector<FakeStorage*, 4>& sources, Contents contents) {
  for (const Fresh& output : fresh) {
    fake_storage(*output.tensor)->set_contents(contents);
    ++contents.slot;
  }
  for (const Operand& operand : call.operands) {
    if (!operand.written || is_in_its_memory(*operand.storage)) continue;
    contents.slot = fresh.size() + (std::ranges::find(sources, operand.storage) - sources.begin());
    operand.storage->set_contents(contents);
  }
}

}  // namespace

FreshTensors fresh_tensors(const Call& call, const Outputs& outputs) {
  FreshTensors fresh;
  uint32_t index = 0;
  const auto add = [&](const c10::IValue& value) {
    if (!value.isTensor()) return;
    const at::Tensor& tensor = value.toTensor();
    const FakeStorage* storage = tensor.defined() ? fake_storage(tensor) : nullptr;
    const auto shares = [&](const Operand& operand) { return operand.storage == storage; };
    const bool is_fresh =
        storage != nullptr && (tensor.storage().use_count() + tensor.use_count() == 2 ||
                               std::none_of(call.operands.begin(), call.operands.end(), shares));
    if (is_fresh) fresh.push_back({&tensor, index});
    ++index;
  };
  for (const c10::IValue& output : outputs) {
    std::ranges::for_each(output.isList() ? output.toListRef() : c10::ArrayRef(output), add);
  }
  return fresh;
}

bool is_symbolic(const Call& call, const FreshTensors& fresh) {
  const auto symbolic_number = [](const c10::IValue& value) {
    return value.isSymInt() || value.isSymFloat() || value.isSymBool();
  };
  const auto symbolic_output = [](const Fresh& output) {
    return output.tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  };
  return call.symbolic || std::any_of(fresh.begin(), fresh.end(), symbolic_output) ||
         std::any_of(call.arguments.begin(), call.arguments.end(), symbolic_number);
}

// Threads may write to different parts of one storage, and neither write may get lost.
std::unique_lock<Lock> lock_for_writing(const Call& call) {
  struct alignas(64) Stripe {
    Lock mutex;
  };
  static std::array<Stripe, 251> stripes;
  for (const Operand& operand : call.operands) {
    if (!operand.written) continue;
    return std::unique_lock(
        stripes[reinterpret_cast<uintptr_t>(operand.storage) % stripes.size()].mutex);
  }
  return {};
}

std::shared_ptr<Recipe> record_call(const Call& call, const FreshTensors& fresh) {
  auto recipe = std::make_shared<Recipe>();
  record(call, fresh, /*absorbed=*/nullptr, *recipe);
  return recipe;
}

void follow_values(const Call& call, const FreshTensors& fresh) {
  const Plan& plan = call.plan;
  const Operand* absorbed = absorbed_operand(call);
  if (const auto unknown = why_unknown(call, fresh, absorbed)) {
    return mark_unknown(call, fresh, *unknown);
  }

  const auto recipe = std::make_shared<Recipe>();
  const auto storages = record(call, fresh, absorbed, *recipe);
  find_origin(call, *recipe);
  estimate_cost(*recipe);

  const Unknown too_long{&plan, nullptr, Reason::kTooLong};
  const bool at_once = cannot_wait(call, *recipe);
  std::optional<Unknown> past_bounds = at_once ? std::nullopt : why_past_bounds(*recipe, call);
  const bool draws = plan.draws_random_numbers(call.arguments);
  if (draws &&
      ((past_bounds && recipe->origin.ran_layer) || !attach_generator(recipe, call.mode))) {
    return mark_unknown(call, fresh,
                        past_bounds.value_or(Unknown{&plan, nullptr, Reason::kRandom}));
  }
  const Chain chain = at_once ? Chain::kToComputeNow : judge_chain(*recipe, call.mode.options);
  if (!past_bounds && chain == Chain::kTooLong) past_bounds = too_long;
  const bool is_lost =
      past_bounds && (recipe->origin.ran_layer || recipe->cost.depth > kMaxDepthPastBounds);
  const bool computes_now = !past_bounds && chain == Chain::kToComputeNow;
  // Later draws may have to run this one, even if its own result is of no use.
  if (!computes_now && (!is_lost || draws)) hold_real_sources(*recipe);
  if (is_lost) return mark_unknown(call, fresh, recipe->origin.ran_layer ? *past_bounds : too_long);
  recipe->is_past_bounds.store(past_bounds.has_value(), std::memory_order_relaxed);

  // First, so that the storages let go of their old values, which can then be written in place.
  set_results(call, fresh, storages, {recipe, 0, past_bounds.value_or(Unknown{})});
  if (!computes_now) return reclaim_behind(recipe);
  const bool in_place = std::ranges::any_of(recipe->sources, &Recipe::Source::in_place);
  if (compute_now(recipe)) return;
  if (!recipe->failure->may_be_assumed) {
    if (in_place) raise_unknown(plan.name, {{"what it writes to shared memory", *recipe->failure}});
  } else if (in_place || !at_once) {
    mark_unknown(call, fresh, in_place ? Unknown{&plan, nullptr, Reason::kNotComputed} : too_long);
  }
}

int64_t largest_tensor(const Call& call, const FreshTensors& fresh) {
  int64_t largest = 0;
  for (const Operand& operand : call.operands) largest = std::max(largest, operand.tensor->numel());
  for (const Fresh& output : fresh) largest = std::max(largest, output.tensor->numel());
  return largest;
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() &&
         tensor.storage().sym_nbytes().maybe_as_int() == tensor.numel() * tensor.element_size();
}

std::optional<Unknown> unwritten_part(const Call& call, const Operand& operand) {
  if (!call.mode.assumes || call.symbolic) return std::nullopt;
  if (call.plan.traits.values == Values::kGathered && operand.argument->position == 0 &&
      call.device.is_cpu()) {
    return std::nullopt;  // only running it tells which elements it picks
  }
  const std::shared_ptr<Recipe> recipe = operand.storage->contents().recipe;
  const bool is_unwritten = recipe != nullptr && recipe->origin.rest_unknown &&
                            recipe->result_bytes <= kCheapElements &&
                            is_cheap_to_read(*operand.tensor) && !read(*operand.tensor);
  return is_unwritten ? recipe->origin.rest_unknown : std::nullopt;
}

bool only_passes_on_unknown(const Call& call) {
  const auto read = [&](const Operand& operand) { return is_read(call, operand, nullptr); };
  return !is_and_or(call.plan) && std::ranges::all_of(call.operands, read);
}

}  // namespace fake_tensor::dispatch
