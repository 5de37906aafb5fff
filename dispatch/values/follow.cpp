#include "dispatch/values/follow.h"

#include "dispatch/values/draws.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

using meta::Values;
using Reason = Unknown::Reason;

bool is_and_or(const Plan& plan) {
  return plan.traits.values == Values::kAnd || plan.traits.values == Values::kOr;
}

// A chain of recipes is bounded, so that a long loop holds little memory and a question about a
// model's output does not run the model. At the bound, a chain of tiny tensors is computed, and any
// other becomes unknown. Depth counts the tensors along the longest path, and work the elements.
constexpr int64_t kMaxTinyDepth = 256;
constexpr int64_t kMaxDepth = 4096;
constexpr int64_t kMaxWorkInLimits = 32;

struct Fresh {
  const at::Tensor* tensor;
  uint32_t index;
};
using FreshTensors = absl::InlinedVector<Fresh, 3>;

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
  const auto is_unknown = [&](const Operand& one) { return one.storage && !recipe_of(one); };
  const bool first_unknown = is_unknown(call.operands[0]);
  const Operand& absorbed = call.operands[first_unknown ? 0 : 1];
  const Operand& other = call.operands[first_unknown ? 1 : 0];
  if (!is_unknown(absorbed) || is_unknown(other)) return nullptr;
  if (is_or && absorbed.tensor->scalar_type() != c10::kBool) return nullptr;
  const std::shared_ptr<Recipe> recipe = recipe_of(other);
  if ((recipe != nullptr ? recipe->largest.load() : 0) > kTinyElements) return nullptr;
  if (other.tensor->numel() > kTinyElements) return nullptr;
  const Reading reading = read(*other.tensor);
  if (!reading || (is_or && other.tensor->scalar_type() != c10::kBool)) return nullptr;
  const ComputingForReal for_real;
  return reading.tensor.ne(0).eq(is_or).all().item<bool>() ? &absorbed : nullptr;
}

bool is_read(const Call& call, const Operand& operand, const Operand* absorbed) {
  return &operand != absorbed && operand.argument->read &&
         (call.symbolic || operand.tensor->numel() > 0);
}

int64_t largest_tensor(const Call& call, const FreshTensors& fresh) {
  int64_t largest = 0;
  for (const Operand& operand : call.operands) largest = std::max(largest, operand.tensor->numel());
  for (const Fresh& output : fresh) largest = std::max(largest, output.tensor->numel());
  return largest;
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

std::optional<Unknown> why_unknown(const Call& call, const FreshTensors& fresh,
                                   const Operand* absorbed) {
  const Plan& plan = call.plan;
  const auto here = [&](Reason reason) { return Unknown{&plan, nullptr, reason}; };
  if (plan.traits.values == Values::kUninitialized) return here(Reason::kUninitialized);
  // A user's real kernel may have effects, so it is never run.
  if (plan.kernel == Kernel::kUser && plan.row == nullptr) return here(Reason::kOpaque);
  for (const Operand& operand : call.operands) {
    if (operand.storage == nullptr || !is_read(call, operand, absorbed)) continue;
    Unknown unknown;
    if (!operand.storage->is_unknown(unknown)) continue;
    unknown.is_validity_check = plan.traits.values == Values::kValidityCheck;
    return unknown;
  }
  const bool draws = plan.draws_random_numbers(call.arguments);
  if (draws && !call.device.is_cpu()) return here(Reason::kRandom);
  if (is_symbolic(call, fresh)) return here(Reason::kSymbolic);
  if (!plan.copies && largest_tensor(call, fresh) > call.mode.options.known_value_limit) {
    return here(draws ? Reason::kRandom : Reason::kTooLarge);
  }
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

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() &&
         tensor.storage().sym_nbytes().maybe_as_int() == tensor.numel() * tensor.element_size();
}

// Returns the storage behind each of the recipe's sources, null for a real one.
absl::InlinedVector<FakeStorage*, 4> record_inputs(const Call& call, const Operand* absorbed,
                                                   Recipe& recipe) {
  absl::InlinedVector<FakeStorage*, 4> storages;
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
    // What is neither read nor partly kept must not hold the old value's chain alive.
    if (read || (operand.written && !covers_storage(tensor))) {
      recipe.sources[source].contents =
          operand.storage != nullptr ? contents_for_reader(operand.storage->contents(), &call.plan)
                                     : contents_of(tensor, &call.plan);
    }
    recipe.sources[source].written |= operand.written;
    recipe.inputs.push_back({Geometry(tensor), source, operand.index, argument.position,
                             argument.is_list, read, operand.written});
    put_operand(recipe.arguments[argument.position], argument.is_list, operand.index, at::Tensor());
  }
  return storages;
}

void estimate_cost(Recipe& recipe) {
  const int64_t own_work = recipe.plan->copies ? 0 : recipe.own_largest;
  int64_t depth = 0;
  int64_t work = own_work;
  int64_t largest = recipe.own_largest;
  int64_t drawn = 0;
  const int64_t now = advance_work_clock(own_work);
  int64_t begun = own_work > 0 ? now : Recipe::kNever;
  for (const Recipe::Source& source : recipe.sources) {
    const Recipe* earlier = source.contents.recipe.get();
    if (earlier == nullptr) continue;
    depth = std::max(depth, earlier->depth.load(std::memory_order_relaxed));
    work = std::min(work + earlier->work.load(std::memory_order_relaxed), int64_t{1} << 60);
    largest = std::max(largest, earlier->largest.load(std::memory_order_relaxed));
    drawn = std::max(drawn, earlier->pending_drawn_elements.load(std::memory_order_relaxed));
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
  recipe.begun.store(begun, std::memory_order_relaxed);
}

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

// False when the chain is too long to keep.
bool bound_chain(const std::shared_ptr<Recipe>& recipe, const Options& options) {
  const bool tiny = recipe->largest <= kTinyElements;
  // A default dtype other than float32 is usually set for a moment, while a model is built.
  if (tiny && recipe->default_dtype != c10::kFloat && may_use_default_dtype(*recipe)) {
    return compute_now(recipe);
  }
  const int64_t allowance = std::max(options.known_value_limit, kTinyElements);
  if (recipe->depth <= (tiny ? kMaxTinyDepth : kMaxDepth) &&
      recipe->work / kMaxWorkInLimits <= allowance) {
    return true;
  }
  const bool cheap = recipe->own_largest <= kTinyElements && recipe->work <= allowance;
  return (tiny || cheap) && compute_now(recipe);
}

// Threads may write to different parts of one storage, and neither write may get lost.
std::unique_lock<std::mutex> lock_for_writing(const Call& call) {
  struct alignas(64) Stripe {
    std::mutex mutex;
  };
  static std::array<Stripe, 251> stripes;
  for (const Operand& operand : call.operands) {
    if (!operand.written) continue;
    return std::unique_lock(
        stripes[reinterpret_cast<uintptr_t>(operand.storage) % stripes.size()].mutex);
  }
  return {};
}

}  // namespace

bool only_passes_on_unknown(const Call& call) {
  const Plan& plan = call.plan;
  if (plan.is_view || plan.traits.values == Values::kUninitialized) return true;
  const auto read = [&](const Operand& operand) { return is_read(call, operand, nullptr); };
  return plan.traits.values != Values::kValidityCheck && !is_and_or(plan) &&
         std::ranges::all_of(call.operands, read);
}

void follow_values(const Call& call, const Outputs& outputs) {
  const Plan& plan = call.plan;
  if (plan.is_view || plan.traits.changes_metadata) return;
  const FreshTensors fresh = fresh_tensors(call, outputs);
  if (fresh.empty() && !plan.writes) return;
  const auto lock = plan.writes ? lock_for_writing(call) : std::unique_lock<std::mutex>();
  const Operand* absorbed = absorbed_operand(call);
  if (const auto unknown = why_unknown(call, fresh, absorbed)) {
    return mark_unknown(call, fresh, *unknown);
  }

  const auto recipe = std::make_shared<Recipe>();
  recipe->plan = &plan;
  recipe->own_largest = largest_tensor(call, fresh);
  const auto storages = record_inputs(call, absorbed, *recipe);
  for (const Fresh& output : fresh) {
    recipe->outputs.push_back({Geometry(*output.tensor), output.index});
  }
  estimate_cost(*recipe);
  if (plan.draws_random_numbers(call.arguments) && !attach_generator(recipe, call.mode)) {
    return mark_unknown(call, fresh, {&plan, nullptr, Reason::kRandom});
  }
  if (!bound_chain(recipe, call.mode.options)) {
    return mark_unknown(call, fresh, {&plan, nullptr, Reason::kTooLong});
  }

  uint32_t slot = 0;
  for (const Fresh& output : fresh) {
    fake_storage(*output.tensor)->set_contents({recipe, slot++, {}});
  }
  for (const Operand& operand : call.operands) {
    if (!operand.written) continue;
    const auto source =
        std::find(storages.begin(), storages.end(), operand.storage) - storages.begin();
    operand.storage->set_contents({recipe, slot + static_cast<uint32_t>(source), {}});
  }
}

}  // namespace fake_tensor::dispatch
