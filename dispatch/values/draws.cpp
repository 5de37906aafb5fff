#include "dispatch/values/draws.h"

#include <ATen/CPUGeneratorImpl.h>

#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

// Reading a draw replays those before it. Past these bounds a cheap backlog is worked off, and a
// costly one is dropped: later draws then come from a new seed.
constexpr int64_t kMaxPendingDraws = 4096;
constexpr int64_t kMaxPendingElements = int64_t{1} << 28;

at::Generator copy_of(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  return generator.clone();
}

std::shared_ptr<Recipe> start_from(at::Generator generator) {
  auto start = std::make_shared<Recipe>();
  start->generator_after = std::move(generator);
  return start;
}

std::shared_ptr<Recipe> last_draw(Mode& mode) {
  const at::Generator& global = at::detail::getDefaultCPUGenerator();
  const std::lock_guard lock(mode.mutex);
  if (mode.last_draw == nullptr || mode.copied_seed != global.current_seed()) {
    mode.last_draw = start_from(copy_of(global));
    mode.copied_seed = global.current_seed();
  }
  return mode.last_draw;
}

std::shared_ptr<Recipe> without_backlog(std::shared_ptr<Recipe> draw, const Mode& mode) {
  const int64_t elements = draw->pending_drawn_elements;
  if (draw->pending_draws < kMaxPendingDraws && elements < kMaxPendingElements) return draw;
  if (elements <= kCheapElements && compute_now(draw)) return draw;
  static std::atomic<uint64_t> restarts = 0;
  return start_from(at::detail::createCPUGenerator(mode.copied_seed + ++restarts));
}

// `randn` has no generator argument, and `randn.generator` is the same with one.
const Plan* overload_with_generator(const Plan& plan) {
  const std::string& overload = plan.signature.overload;
  for (const std::string& name :
       {overload.empty() ? "generator" : overload + "_generator", "generator_" + overload}) {
    const auto op = c10::Dispatcher::singleton().findSchema({plan.op.schema().name(), name});
    if (op && op->schema().arguments().size() == plan.argument_count + 1) return &plan_for(*op);
  }
  return nullptr;
}

bool add_generator_argument(Recipe& recipe) {
  const Plan* other = overload_with_generator(*recipe.plan);
  if (other == nullptr || other->generator == Plan::kAbsent) return false;
  recipe.plan = other;
  recipe.arguments.emplace(recipe.arguments.begin() + other->generator);
  for (Recipe::Input& input : recipe.inputs) {
    if (input.position >= other->generator) ++input.position;
  }
  return true;
}

}  // namespace

bool attach_generator(const std::shared_ptr<Recipe>& recipe, Mode& mode) {
  if (recipe->plan->generator == Plan::kAbsent && !add_generator_argument(*recipe)) return false;
  c10::IValue& argument = recipe->arguments[recipe->plan->generator];
  const at::Generator given = argument.isGenerator() ? argument.toGenerator() : at::Generator();
  // The caller's own generator has to move on now, as it would for real.
  if (given.defined() && given != at::detail::getDefaultCPUGenerator()) return compute_now(recipe);

  recipe->previous_draw = without_backlog(last_draw(mode), mode);
  recipe->pending_draws = recipe->previous_draw->pending_draws + 1;
  recipe->pending_drawn_elements =
      recipe->previous_draw->pending_drawn_elements + recipe->own_largest;
  const std::lock_guard lock(mode.mutex);
  mode.last_draw = recipe;
  return true;
}

at::Generator private_generator(Mode& mode) {
  const std::shared_ptr<Recipe> draw = last_draw(mode);
  const std::optional<at::Generator> generator = generator_after(draw);
  return copy_of(generator.value_or(at::detail::getDefaultCPUGenerator()));
}

void reset_private_generator(Mode& mode, const at::Generator& generator) {
  std::shared_ptr<Recipe> start = start_from(copy_of(generator));
  const std::lock_guard lock(mode.mutex);
  mode.last_draw.swap(start);
  mode.copied_seed = at::detail::getDefaultCPUGenerator().current_seed();
}

}  // namespace fake_tensor::dispatch
