#include "dispatch/values/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <absl/hash/hash.h>

#include <deque>

#include "dispatch/compat/redirect.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/skipped_draws.h"

namespace fake_tensor::dispatch {
namespace {

// Reading a draw skips those before it, or replays the ones that cannot be skipped. A cheap backlog
// is worked off from time to time. One past the bounds is kept for weights, and otherwise dropped:
// later draws then come from a new seed.
constexpr int64_t kPendingDraws = 4096;
constexpr int64_t kMaxPendingWeights = 65536;
constexpr int64_t kMaxReplayedElements = int64_t{1} << 28;
// Seeds that we derive lie this far apart, and so miss those that users derive, such as seed +
// rank.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15U;

// fork_rng reads the state, and sets it again later. If the real generator was seeded in between,
// that is undone too.
struct SavedState {
  size_t hash;
  at::Generator real;
  uint64_t seedings;
};
constexpr size_t kMaxSavedStates = 256;

struct Shared {
  Lock lock;  // also protects the draws that a mode has for itself
  Draws draws;
  std::deque<SavedState> saved;
  // The real generator's state when it was last read while the copy was ahead, and that copy. To
  // set this state again must lead to the same draws as before.
  std::pair<size_t, Draws> read_while_ahead;
};

Shared& shared() {
  static auto* const instance = new Shared();
  return *instance;
}

std::atomic<uint64_t> seedings = 0;
// Whether the shared copy may have drawn numbers that the real generator has yet to pass, and
// whether some of those were materialized.
std::atomic<bool> is_ahead = false;
std::atomic<bool> is_materialized = false;

const at::Generator& real_generator() {
  static const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  return generator;
}
at::CPUGeneratorImpl* real_impl() { return real_generator().get<at::CPUGeneratorImpl>(); }

size_t real_state() {
  const at::mt19937_data_pod state = real_impl()->engine().data();
  return absl::HashOf(state.next_, state.left_, state.state_[0], state.state_[1]);
}

std::shared_ptr<Recipe> start_from(at::Generator generator) {
  auto start = std::make_shared<Recipe>();
  start->draw.generator_after = std::move(generator);
  return start;
}

Draws draws_from(at::Generator generator) {
  const uint64_t seed = generator.current_seed();
  return {start_from(std::move(generator)), nullptr, seed, seedings, real_state()};
}

// A null mode stands for those that share the copy. The caller of these two holds the lock.
Draws& draws_of(Mode* mode) {
  if (mode == nullptr || !mode->own_draws) return shared().draws;
  if (mode->own_draws->last == nullptr) mode->own_draws = shared().draws;
  return *mode->own_draws;
}

// Null if they must start again from the real generator.
Draws* valid_draws(Mode* mode) {
  Draws& draws = draws_of(mode);
  const bool is_valid =
      draws.last != nullptr && draws.seedings == seedings && draws.real_state == real_state();
  return is_valid ? &draws : nullptr;
}

Draws set_draws(Mode* mode, Draws draws) {
  const std::lock_guard lock(shared().lock);
  if (&draws_of(mode) == &shared().draws) is_ahead = draws.last != draws.from_real;
  return draws_of(mode) = std::move(draws);
}

// Whoever calls a method of the real generator holds its mutex, and no other caller does.
Draws current_draws(Mode* mode, bool holds_real_mutex) {
  {
    const std::lock_guard lock(shared().lock);
    if (const Draws* draws = valid_draws(mode)) return *draws;
  }
  std::unique_lock lock(real_impl()->mutex_, std::defer_lock);
  if (!holds_real_mutex) lock.lock();
  Draws draws = draws_from(real_generator().clone());
  draws.from_real = draws.last;
  is_materialized = false;
  return set_draws(mode, std::move(draws));
}

std::shared_ptr<Recipe> without_backlog(const Draws& draws, bool for_weight) {
  const std::shared_ptr<Recipe>& draw = draws.last;
  const int64_t replayed = draw->draw.pending_replayed_elements;
  if (draw->draw.pending >= kPendingDraws && replayed <= kCheapElements) {
    if (const auto generator = generator_after(draw)) return start_from(*generator);
  }
  if (draw->draw.pending < (for_weight ? kMaxPendingWeights : kPendingDraws) &&
      (for_weight || replayed < kMaxReplayedElements)) {
    return draw;
  }
  static std::atomic<uint64_t> restarts = 0;
  return start_from(at::detail::createCPUGenerator(draws.seed + ++restarts * kSeedStep));
}

at::Generator generator_now(Mode* mode, bool holds_real_mutex) {
  Draws draws = current_draws(mode, holds_real_mutex);
  if (auto last = without_backlog(draws, /*for_weight=*/false); last != draws.last) {
    draws.last = std::move(last);
    set_draws(mode, draws);
  }
  return generator_after(draws.last).value_or(real_generator()).clone();
}

// Whether the numbers of some draw were computed, or can still be. Only the next draw holds one
// whose tensors are gone, and the last is also held by the caller's copy.
bool has_draws_in_use(const Draws& draws) {
  const std::lock_guard lock(recipes_lock());
  const std::shared_ptr<Recipe>* draw = &draws.last;
  for (long owners = 2; *draw != nullptr && *draw != draws.from_real; owners = 1) {
    if (draw->use_count() > owners || (*draw)->times_computed > 0) return true;
    draw = &(*draw)->draw.previous;
  }
  return *draw == nullptr;
}

// Moves the real generator past the draws of the copy, so that it gives none of them again.
void catch_up(bool holds_real_mutex) {
  if (!is_ahead.exchange(false)) return;
  std::unique_lock copy_lock(shared().lock);
  const Draws draws = valid_draws(nullptr) != nullptr ? shared().draws : Draws();
  copy_lock.unlock();
  if (draws.last == nullptr || !has_draws_in_use(draws)) return;
  const at::Generator now = generator_now(nullptr, holds_real_mutex);
  is_ahead = false;
  auto& copy = *now.get<at::CPUGeneratorImpl>();
  std::unique_lock lock(real_impl()->mutex_, std::defer_lock);
  if (!holds_real_mutex) lock.lock();
  real_impl()->set_engine(copy.engine());
  real_impl()->set_next_float_normal_sample(copy.next_float_normal_sample());
  real_impl()->set_next_double_normal_sample(copy.next_double_normal_sample());
}

thread_local const at::Generator* in_place_of_default = nullptr;

// It gives other numbers than the CPU's with that seed, and other ones at each offset.
at::Generator cpu_generator_for(const at::Generator& cuda) {
  return at::detail::createCPUGenerator(cuda.current_seed() + (cuda.get_offset() + 1) * kSeedStep);
}

// Each kernel that draws asks for it.
const at::Generator& default_generator(const at::Generator& (*original)()) {
  if (in_place_of_default != nullptr) return *in_place_of_default;
  if (is_ahead.load(std::memory_order_relaxed) && (!is_faking() || is_computing()) &&
      !ComputingForReal::is_active()) {
    catch_up(/*holds_real_mutex=*/false);
  }
  return original();
}

// Null unless `generator` is the default one, and this thread has entered a mode.
Mode* mode_with_copy_of(const at::CPUGeneratorImpl* generator) {
  return generator == real_impl() && active().fakes_cpu ? active().mode : nullptr;
}

size_t hash_of(const c10::TensorImpl& state) {
  return absl::HashOf(std::string_view(static_cast<const char*>(state.data()), state.numel()));
}

using Cpu = at::CPUGeneratorImpl;
using State = c10::intrusive_ptr<c10::TensorImpl>;

void set_seed(void (*original)(Cpu*, uint64_t), Cpu* self, uint64_t seed) {
  original(self, seed);
  if (self != real_impl()) return;
  ++seedings;
  const std::lock_guard lock(shared().lock);
  shared().read_while_ahead = {};
}

uint64_t get_seed(uint64_t (*original)(Cpu*), Cpu* self) {
  Mode* mode = mode_with_copy_of(self);
  if (mode == nullptr) return original(self);
  const std::lock_guard lock(shared().lock);
  const Draws* draws = valid_draws(mode);
  return draws != nullptr ? draws->seed : original(self);
}

State get_real_state(State (*original)(Cpu*), Cpu* self) {
  if (self != real_impl() || !is_ahead) return original(self);
  if (is_materialized) catch_up(/*holds_real_mutex=*/true);
  State state = original(self);
  const std::lock_guard lock(shared().lock);
  if (is_ahead && valid_draws(nullptr) != nullptr) {
    shared().read_while_ahead = {hash_of(*state), shared().draws};
  }
  return state;
}

void after_setting_real_state(const c10::TensorImpl& state) {
  ++seedings;
  const std::lock_guard lock(shared().lock);
  auto [hash, draws] = shared().read_while_ahead;
  draws.seedings = seedings;
  if (draws.last != nullptr && hash == hash_of(state)) set_draws(nullptr, std::move(draws));
}

State get_state(State (*original)(Cpu*), Cpu* self) {
  Mode* mode = mode_with_copy_of(self);
  if (mode == nullptr) return get_real_state(original, self);
  State state = original(generator_now(mode, /*holds_real_mutex=*/true).get<Cpu>());
  const std::lock_guard lock(shared().lock);
  if (shared().saved.size() == kMaxSavedStates) shared().saved.pop_back();
  shared().saved.push_front({hash_of(*state), real_generator().clone(), seedings});
  return state;
}

void set_state(void (*original)(Cpu*, const c10::TensorImpl&), Cpu* self,
               const c10::TensorImpl& state) {
  Mode* mode = mode_with_copy_of(self);
  if (mode == nullptr) {
    original(self, state);
    if (self == real_impl()) after_setting_real_state(state);
    return;
  }
  const at::Generator copy = at::detail::createCPUGenerator();
  original(copy.get<Cpu>(), state);
  const size_t hash = hash_of(state);
  const std::lock_guard lock(shared().lock);
  const auto saved = std::ranges::find(shared().saved, hash, &SavedState::hash);
  if (saved != shared().saved.end() && saved->seedings != seedings) {
    original(self, *saved->real.get<Cpu>()->get_state());
  }
  set_draws(mode, draws_from(copy));
}

const BeforeMode kInstallDraws([] {
  real_generator();
  compat::redirect<&default_generator>(&at::detail::getDefaultCPUGenerator);
  compat::redirect<&set_seed>(compat::kSetCpuSeed);
  compat::redirect<&get_seed>(compat::kGetCpuSeed);
  compat::redirect<&get_state>(compat::kGetCpuState);
  compat::redirect<&set_state>(compat::kSetCpuState);
});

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

// As opposed to a seed, a coin, a permutation or noise on other values.
bool may_be_weight(const Recipe& draw) {
  const caffe2::TypeMeta dtype =
      draw.outputs.empty() ? draw.inputs.at(0).geometry.dtype : draw.outputs[0].geometry.dtype;
  return draw.own_largest > 1 && c10::isFloatingType(dtype.toScalarType()) &&
         std::ranges::none_of(draw.inputs, &Recipe::Input::read);
}

// The caller's own generator has to move on now, as it would for real.
bool draw_from_own(const std::shared_ptr<Recipe>& recipe, const at::Generator& own) {
  if (!own.device().is_cpu()) {
    recipe->draw.generator_before = cpu_generator_for(own);
    return true;
  }
  recipe->draw.generator_before = own.clone();
  if (can_skip(*recipe)) {
    skip(*recipe, own);
    return true;
  }
  if (!compute_once(recipe)) return false;
  const ComputingForReal for_real;
  own.get<Cpu>()->set_state(*recipe->draw.generator_after.value().get<Cpu>()->get_state());
  return true;
}

}  // namespace

bool attach_generator(const std::shared_ptr<Recipe>& recipe, Mode& mode) {
  // In torch 2.9, rand_like and its kin have no overload with a generator.
  if (recipe->plan->generator == Plan::kAbsent && !add_generator_argument(*recipe) &&
      !recipe->plan->traits.draws_evenly) {
    return false;
  }
  const c10::IValue& argument = recipe->plan->argument(recipe->arguments, "generator");
  at::Generator given = argument.isGenerator() ? argument.toGenerator() : at::Generator();
  if (mode.computes && !given.defined() && recipe->plan->device != Plan::kAbsent) {
    given = at::detail::getCUDAHooks().getDefaultGenerator(
        recipe->arguments[recipe->plan->device].toDevice().index());
  }
  if (given.defined() && given != real_generator()) return draw_from_own(recipe, given);

  Draws draws = current_draws(&mode, /*holds_real_mutex=*/false);
  recipe->draw.previous = without_backlog(draws, may_be_weight(*recipe));
  recipe->draw.pending = recipe->draw.previous->draw.pending + 1;
  recipe->draw.pending_drawn_elements =
      recipe->draw.previous->draw.pending_drawn_elements + recipe->own_largest;
  recipe->draw.pending_replayed_elements = recipe->draw.previous->draw.pending_replayed_elements +
                                           (can_skip(*recipe) ? 0 : recipe->own_largest);
  draws.last = recipe;
  set_draws(&mode, std::move(draws));
  return true;
}

at::Generator private_generator(Mode& mode) {
  return generator_now(&mode, /*holds_real_mutex=*/false);
}

DrawingFor::DrawingFor(const at::Generator& generator) : outer_(in_place_of_default) {
  if (!generator.defined()) return;
  own_ = generator.device().is_cpu() ? generator : cpu_generator_for(generator);
  in_place_of_default = &own_;
}

DrawingFor::~DrawingFor() { in_place_of_default = outer_; }

void note_materialized() { is_materialized = true; }

bool undo_real_draws(c10::function_ref<void()> code) {
  const at::mt19937 engine = real_impl()->engine();
  const size_t before = real_state();
  code();
  if (real_state() == before) return false;
  real_impl()->set_engine(engine);
  return true;
}

}  // namespace fake_tensor::dispatch
