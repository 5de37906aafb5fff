#include "dispatch/assume/guesses.h"

#include <ATen/ops/arange.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/values/bounds.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/reclaim.h"
#include "dispatch/values/repeated_memory.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

using meta::Values;

// Floating-point results up to this size are bookkeeping, such as the scores of a beam search.
constexpr int64_t kBookkeepingElements = 4096;

// What is known of an operand that a call needs.
enum class Standing : uint8_t { kKnown, kGuessed, kBlank };

Standing standing_of(const Call& call, const Operand& operand) {
  if (operand.storage == nullptr || operand.tensor->numel() == 0) return Standing::kKnown;
  const bool is_kept = operand.written && !covers_storage(*operand.tensor);
  if (operand.storage->has_guess() && (operand.argument->read || is_kept)) {
    return Standing::kGuessed;
  }
  if (!operand.argument->read) return Standing::kKnown;
  const std::shared_ptr<Recipe> recipe = operand.storage->contents().recipe;
  const bool is_known =
      recipe != nullptr && !recipe->is_past_bounds && !unwritten_part(call, operand);
  return is_known ? Standing::kKnown : Standing::kBlank;
}

bool is_real_valued(const at::Tensor& tensor) {
  return !c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
}

const at::Tensor& first_result(const Call& call, const FreshTensors& fresh) {
  if (!fresh.empty()) return *fresh[0].tensor;
  const auto written = std::ranges::find_if(call.operands, &Operand::written);
  return *(written != call.operands.end() ? *written : call.operands[0]).tensor;
}

std::shared_ptr<Recipe> deciding_guess(c10::Storage real, bool is_uniform) {
  std::shared_ptr<Recipe> recipe = contents_of(std::move(real)).recipe;
  recipe->origin.is_guess = recipe->guess.decides_sizes = true;
  recipe->guess.is_uniform = is_uniform;
  return recipe;
}

// Later answers agree with one that was given, unless each is to be at its worst.
bool is_settled(const Recipe& guess, const Mode& mode) {
  return guess.guess.decides_sizes || (guess.times_computed > 0 && !mode.assumes_worst);
}

// `values` has one element, or the sizes of `tensor`.
std::shared_ptr<Recipe> guess_from(const at::Tensor& values, const at::Tensor& tensor) {
  const ComputingForReal for_real;
  const Geometry geometry = values.numel() == 1 ? Geometry(1, tensor.dtype()) : Geometry(tensor);
  const Bytes bytes{new_real_storage(geometry.storage_bytes)};
  view_of(bytes, geometry).copy_(values.numel() == 1 ? values.reshape({1}) : values);
  return deciding_guess(bytes.storage, values.numel() == 1 && tensor.numel() > 1);
}

// Many positions take each place in turn. A few stand far apart, and so miss the special tokens at
// the start of a vocabulary. Those along `dim` of one row differ, as topk's do.
std::shared_ptr<Recipe> spread(const Call& call, const at::Tensor& result, int64_t low,
                               int64_t places, std::optional<int64_t> dim) {
  const int64_t count = result.numel();
  if (count == 0 || places <= 0) return nullptr;
  if (call.mode.assumes_worst) {
    // A single number may be a length, or a token that would end a loop.
    if (count == 1) low += call.operands.empty() ? places - 1 : places / 2;
    places = dim ? result.size(*dim) : 1;
  }
  const ComputingForReal for_real;
  const int64_t step = count > 1 ? std::max<int64_t>(places / count, 1) : 1;
  const at::Tensor positions = at::arange(count).remainder_(places).mul_(step).add_(low + step / 2);
  if (!dim) return guess_from(positions.view(result.sizes()), result);
  c10::DimVector sizes(result.sizes());
  std::swap(sizes[*dim], sizes.back());
  return guess_from(positions.view(sizes).transpose(*dim, -1), result);
}

std::shared_ptr<Recipe> spread_positions(const Call& call, const at::Tensor& result) {
  const at::Tensor& input = *call.operands[0].tensor;
  const c10::IValue& given = call.argument("dim");
  if (input.dim() == 0) return nullptr;
  if (!given.isInt() && !call.plan.random)
    return spread(call, result, 0, input.numel(), std::nullopt);
  const int64_t dim = c10::maybe_wrap_dim(given.isInt() ? given.toInt() : -1, input.dim());
  return spread(call, result, 0, input.size(dim),
                result.dim() == input.dim() ? std::optional(dim) : std::nullopt);
}

std::shared_ptr<Recipe> spread_draws(const Call& call, const at::Tensor& result) {
  const auto number = [&](std::string_view name) {
    return call.argument(name).isInt() ? call.argument(name).toInt() : 0;
  };
  const int64_t low = number("low");
  const auto places = static_cast<uint64_t>(number("high") + number("n")) - low;
  return spread(call, result, low, static_cast<int64_t>(places), std::nullopt);
}

bool gives_positions(const Call& call, const FreshTensors& fresh) {
  return call.plan.traits.values == Values::kPositions && !fresh.empty() &&
         fresh.back().tensor->scalar_type() == c10::kLong &&
         is_real_valued(*call.operands[0].tensor);
}

bool may_run_on_guesses(const Call& call) {
  const Plan& plan = call.plan;
  return !call.operands.empty() && plan.kernel != Kernel::kUser && !plan.traits.is_layer &&
         !plan.is_foreach && !plan.random && plan.traits.values != Values::kUninitialized &&
         !compat::in_backward();
}

bool is_worth_following(const Call& call, const FreshTensors& fresh) {
  bool any_guessed = false;
  bool has_weight = false;
  int64_t largest_blank = 0;
  for (const Operand& operand : call.operands) {
    const Standing standing = standing_of(call, operand);
    const at::Tensor& tensor = *operand.tensor;
    any_guessed |= standing == Standing::kGuessed;
    has_weight |= tensor.requires_grad() && tensor.is_leaf() && tensor.numel() > 1;
    if (standing == Standing::kBlank) largest_blank = std::max(largest_blank, tensor.numel());
  }
  if (!any_guessed && largest_blank == 0) return false;
  if (!is_real_valued(first_result(call, fresh))) return true;
  if (has_weight) return false;
  if (largest_blank == 0) return true;
  return largest_tensor(call, fresh) <= kBookkeepingElements &&
         (largest_blank == 1 || call.plan.traits.values == Values::kClamped ||
          (any_guessed && (call.plan.pointwise || call.plan.copies)));
}

// The same element, wherever the tensor looks.
Geometry repeating_one(Geometry geometry) {
  std::ranges::fill(geometry.strides, 0);
  geometry.offset = 0;
  geometry.storage_bytes = static_cast<int64_t>(geometry.dtype.itemsize());
  return geometry;
}

Geometry shrunk_to_one(Geometry geometry) {
  for (int64_t& size : geometry.sizes) size = std::min<int64_t>(size, 1);
  return repeating_one(std::move(geometry));
}

const Contents& one_zero() {
  static const auto* const zero = [] {
    auto* contents = new Contents(contents_of(repeated_memory({"\0", 1}, 16)));
    contents->recipe->origin.is_guess = contents->recipe->guess.is_uniform = true;
    return contents;
  }();
  return *zero;
}

Contents one_true() {
  Contents contents = contents_of(repeated_memory("\1", 1));
  contents.recipe->origin.is_guess = contents.recipe->guess.is_uniform = true;
  return contents;
}

// As in `mask.sum()`, for a mask that neither known values nor assumed indices decide.
bool is_count_at_worst(const Call& call, const Operand& operand, const Contents& contents) {
  const bool counts = call.plan.traits.work == meta::Work::kReduction &&
                      call.plan.traits.values != Values::kAllOrAny &&
                      operand.tensor->scalar_type() == c10::kBool;
  return call.mode.assumes_worst && counts && contents.recipe == nullptr &&
         (contents.guess == nullptr || !contents.guess->guess.decides_sizes);
}

Contents source_for(const Call& call, const Operand& operand) {
  if (operand.storage == nullptr) return contents_of(*operand.tensor, &call.plan);
  const Contents contents = operand.storage->contents();
  if (is_count_at_worst(call, operand, contents)) return one_true();
  if (contents.guess != nullptr) return {contents.guess, contents.guess_slot};
  if (contents.recipe == nullptr || contents.recipe->is_past_bounds ||
      unwritten_part(call, operand)) {
    return one_zero();
  }
  return contents_for_reader(contents, &call.plan);
}

// A large tensor of equal elements is worked on through one of them, as in isfinite(x).all().
bool gives_equal_elements(const Call& call, const Recipe& recipe) {
  const auto is_uniform = [&](const Recipe::Input& input) {
    const Recipe& source = *recipe.sources[input.source].contents.recipe;
    return (source.guess.is_uniform || input.geometry.numel() == 1) &&
           (!input.written || covers_storage(*call.operands[input.source].tensor));
  };
  const Values values = call.plan.traits.values;
  return recipe.own_largest > kTinyElements && std::ranges::all_of(recipe.inputs, is_uniform) &&
         (call.plan.pointwise || values == Values::kSameBytes || values == Values::kAllOrAny ||
          values == Values::kAnd || values == Values::kOr);
}

// False if the call writes a part of a tensor that cannot be made whole.
bool fit_inputs_to_sources(Recipe& recipe, int64_t limit) {
  for (Recipe::Input& input : recipe.inputs) {
    Contents& source = recipe.sources[input.source].contents;
    Geometry& geometry = input.geometry;
    if (!source.recipe->guess.is_uniform) continue;
    if (recipe.guess.is_uniform || !input.written) {
      geometry = recipe.guess.is_uniform ? shrunk_to_one(geometry) : repeating_one(geometry);
    } else if (source.recipe == one_zero().recipe && geometry.storage_bytes / 8 <= limit) {
      source = contents_of(repeated_memory({"\0", 1}, geometry.storage_bytes));
    } else {
      return false;
    }
  }
  return true;
}

std::shared_ptr<Recipe> record_on_guesses(const Call& call, const FreshTensors& fresh) {
  auto recipe = std::make_shared<Recipe>();
  recipe->plan = &call.plan;
  recipe->own_largest = largest_tensor(call, fresh);
  recipe->origin.is_guess = recipe->guess.decides_sizes = true;
  recipe->arguments = call.arguments.vec();
  for (const Operand& operand : call.operands) {
    const TensorArgument& argument = *operand.argument;
    Contents source = argument.read || operand.written ? source_for(call, operand) : one_zero();
    const Recipe& earlier = *source.recipe;
    recipe->guess.decides_sizes &=
        !argument.read || !earlier.origin.is_guess || is_settled(earlier, call.mode);
    recipe->inputs.push_back(
        {Geometry(*operand.tensor), static_cast<uint32_t>(recipe->sources.size()), operand.index,
         argument.position, argument.is_list, argument.read || !operand.written, operand.written});
    recipe->sources.push_back({std::move(source), operand.written});
    put_operand(recipe->arguments[argument.position], argument.is_list, operand.index, {});
  }
  const int64_t limit = call.mode.options.known_value_limit;
  recipe->guess.is_uniform = gives_equal_elements(call, *recipe);
  if (recipe->guess.is_uniform) recipe->own_largest = 1;
  if (recipe->own_largest > limit || !fit_inputs_to_sources(*recipe, limit)) return nullptr;
  for (const Fresh& output : fresh) {
    const Geometry geometry(*output.tensor);
    recipe->outputs.push_back(
        {recipe->guess.is_uniform ? shrunk_to_one(geometry) : geometry, output.index});
    recipe->result_bytes += recipe->outputs.back().geometry.storage_bytes;
  }
  find_origin(call, *recipe);
  estimate_cost(*recipe);
  const Chain chain = judge_chain(*recipe, call.mode.options);
  if (chain == Chain::kTooLong || (chain == Chain::kToComputeNow && !compute_now(recipe)))
    return nullptr;
  reclaim_behind(recipe);
  return recipe;
}

void set_guess(FakeStorage& storage, const std::shared_ptr<Recipe>& guess, size_t slot) {
  Contents contents = storage.contents();
  contents.guess = guess;
  contents.guess_slot = static_cast<uint32_t>(slot);
  storage.set_contents(std::move(contents));
}

// Undefined if there is no guess, or if it rests on bytes that were never written.
at::Tensor computed_guess(const at::Tensor& tensor) {
  const Contents contents = is_fake(tensor) ? fake_storage(tensor)->contents() : Contents();
  if (contents.guess == nullptr) return {};
  const Geometry geometry(tensor);
  return read({contents.guess, contents.guess_slot},
              contents.guess->guess.is_uniform ? repeating_one(geometry) : geometry)
      .tensor;
}

}  // namespace

bool may_start_guess(const Call& call, const FreshTensors& fresh) {
  const Values values = call.plan.traits.values;
  if (!call.mode.assumes || call.operands.empty()) return values == Values::kValidityCheck;
  const auto is_scalar = [](const Operand& operand) {
    return operand.storage != nullptr && operand.tensor->numel() == 1;
  };
  return values == Values::kPositions || !is_real_valued(first_result(call, fresh)) ||
         ((values == Values::kClamped || std::ranges::any_of(call.operands, is_scalar)) &&
          largest_tensor(call, fresh) <= kBookkeepingElements);
}

std::shared_ptr<Recipe> record_guess(const Call& call, const FreshTensors& fresh) {
  const Values values = call.plan.traits.values;
  const bool is_small =
      !fresh.empty() && fresh.back().tensor->numel() <= call.mode.options.known_value_limit;
  if (values == Values::kIntegerDraws) {
    const bool is_known = call.device.is_cpu() || call.mode.options.cuda_draws == CudaDraws::kCpu;
    return is_small && !is_known ? spread_draws(call, *fresh[0].tensor) : nullptr;
  }
  // Also for a condition that seems known, since reading it may reach bytes that were not written.
  if (values == Values::kValidityCheck) {
    return deciding_guess(repeated_memory("\1", 1), /*is_uniform=*/false);
  }
  if (gives_positions(call, fresh)) {
    const bool draws_unknown = call.plan.random && call.device.is_cuda() &&
                               call.mode.options.cuda_draws == CudaDraws::kUnknown;
    const Standing standing = standing_of(call, call.operands[0]);
    if (standing == Standing::kBlank || draws_unknown ||
        (standing == Standing::kGuessed &&
         (call.plan.random || call.operands[0].tensor->numel() > kBookkeepingElements))) {
      return is_small ? spread_positions(call, *fresh.back().tensor) : nullptr;
    }
  }
  const bool follows = may_run_on_guesses(call) && is_worth_following(call, fresh);
  return follows ? record_on_guesses(call, fresh) : nullptr;
}

void attach_guess(const std::shared_ptr<Recipe>& guess, const Call& call,
                  const FreshTensors& fresh) {
  if (guess->plan == nullptr) return set_guess(*fake_storage(*fresh.back().tensor), guess, 0);
  size_t slot = 0;
  for (const Fresh& output : fresh) set_guess(*fake_storage(*output.tensor), guess, slot++);
  for (const Operand& operand : call.operands) {
    if (operand.written) set_guess(*operand.storage, guess, slot);
    ++slot;
  }
}

at::Tensor guessed_values(const at::Tensor& tensor) {
  const at::Tensor values = computed_guess(tensor);
  return values.defined() ? values : read(one_zero(), repeating_one(Geometry(tensor))).tensor;
}

bool guess_decides_size(const at::Tensor& tensor, const Mode& mode) {
  const auto guess = is_fake(tensor) ? fake_storage(tensor)->contents().guess : nullptr;
  return guess != nullptr && is_settled(*guess, mode) && computed_guess(tensor).defined();
}

void settle_guess(const at::Tensor& tensor, const at::Tensor& values) {
  if (is_fake(tensor) && covers_storage(tensor) && !tensor.is_conj() && !tensor.is_neg()) {
    set_guess(*fake_storage(tensor), guess_from(values, tensor), 0);
  }
}

}  // namespace fake_tensor::dispatch
