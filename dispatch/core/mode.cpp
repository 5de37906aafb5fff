#include "dispatch/core/mode.h"

#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/compat/kernels.h"
#include "dispatch/compat/per_thread.h"
#include "dispatch/compat/redirect.h"
#include "dispatch/core/tensor.h"
#include "meta_kernels/attention_backend.h"

namespace fake_tensor::dispatch {

// The parts of libtorch's thread-local state that a scope sets.
struct Switches {
  bool fake_included;
  bool resume_excluded;
  // The engine has no queues for our devices, and its threads have no mode.
  bool multithreaded_backward;

  static Switches current() {
    return {c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Fake),
            c10::impl::tls_is_dispatch_key_excluded(kResumeKey),
            c10::AutogradState::get_tls_state().get_multithreading_enabled()};
  }

  void apply() const {
    c10::impl::tls_set_dispatch_key_included(c10::DispatchKey::Fake, fake_included);
    c10::impl::tls_set_dispatch_key_excluded(kResumeKey, resume_excluded);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(multithreaded_backward);
  }
};

struct Frame {
  std::shared_ptr<Mode> mode;
  Active active;
  Switches before{};
  Frame* outer = nullptr;
  std::unique_ptr<CurrentDevice> device_before;
  std::shared_ptr<void> attention_order;
  std::atomic<bool> ended = false;
};

namespace {

// A plain pointer stays readable while the thread's other thread-locals are destroyed.
thread_local Frame* innermost = nullptr;
// Those with an `innermost`. While there are none, real tensors are spared the thread-local.
std::atomic<int> threads_with_frames = 0;

struct Stack {
  std::vector<std::shared_ptr<Frame>> frames;
  ~Stack() { innermost = nullptr; }
};

auto& frames() { return compat::per_thread<Stack>().frames; }

void pop() {
  const std::shared_ptr<Frame> frame = std::move(frames().back());
  frames().pop_back();
  innermost = frame->outer;
  if (innermost == nullptr) --threads_with_frames;
  frame->before.apply();
  if (frame->device_before != nullptr) current_device() = *frame->device_before;
}

// A frame that ended out of order, or on another thread, is skipped until a user's mode next
// begins or ends here. Popping it in the middle of an operator would be undone by libtorch's own
// guards.
void pop_ended() {
  while (innermost != nullptr && innermost->ended.load(std::memory_order_relaxed)) pop();
}

// Other threads may get our keys from libtorch, which hands a caller's state to its thread pools.
thread_local bool has_entered_a_mode = false;

// Guards such as InferenceMode put all keys back as they found them. When a mode began or ended in
// between, as one does that a generator function holds, that must not end it or bring it back.
[[gnu::noinline]] void force_corrected_keys(void (*original)(c10::impl::LocalDispatchKeySet),
                                            c10::impl::LocalDispatchKeySet keys) {
  constexpr c10::DispatchKey kFake = c10::DispatchKey::Fake;
  const bool was_faking = keys.included_.has(kFake) && keys.excluded_.has(kResumeKey);
  if (was_faking != (current_mode() != nullptr) && has_entered_a_mode) {
    const bool needs_key = !was_faking || compat::in_pytorchs_fake_mode();
    keys.included_ = needs_key ? keys.included_.add(kFake) : keys.included_.remove(kFake);
    keys.excluded_ =
        was_faking ? keys.excluded_.remove(kResumeKey) : keys.excluded_.add(kResumeKey);
  }
  original(keys);
}

void force_keys(void (*original)(c10::impl::LocalDispatchKeySet),
                c10::impl::LocalDispatchKeySet keys) {
  const bool is_all_real =
      threads_with_frames.load(std::memory_order_relaxed) == 0 && !keys.excluded_.has(kResumeKey);
  is_all_real ? original(keys) : force_corrected_keys(original, keys);
}

const BeforeMode kInstallMode([] {
  compat::redirect<&force_keys>(&c10::impl::_force_tls_local_dispatch_key_set,
                                compat::Callers::kOnlyOthers);
});

std::atomic<bool> installed = false;

std::vector<void (*)()>& installers(BeforeMode::When when) {
  static auto* const lists = new std::array<std::vector<void (*)()>, 2>();
  return lists->at(static_cast<size_t>(when));
}

void install() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const auto step : installers(BeforeMode::When::kFirst)) step();
    compat::finish_redirects();
    installed = true;
  });
  compat::check_redirects();
  for (const auto step : installers(BeforeMode::When::kEach)) step();
}

}  // namespace

Mode::Mode(Options chosen) : options(std::move(chosen)) {
  TORCH_CHECK_VALUE(options.devices >= 1 && options.devices <= kMaxDevices,
                    "FakeTensorMode: devices must be between 1 and ", kMaxDevices, ", but is ",
                    options.devices);
  TORCH_CHECK_VALUE(options.known_value_limit >= 0,
                    "FakeTensorMode: known_value_limit must not be negative, but is ",
                    options.known_value_limit);
  TORCH_CHECK_VALUE(options.memory_limit.value_or(0) >= 0,
                    "FakeTensorMode: memory_limit must not be negative, but is ",
                    options.memory_limit.value_or(0));
  TORCH_CHECK_VALUE(!computes || !assumes,
                    "FakeTensorMode: a mode that computes values assumes none, so leave out "
                    "unknown_values");
  if (!computes) return;
  options.known_value_limit = INT64_MAX;
  options.cuda_draws = CudaDraws::kCpu;
}

CurrentDevice& current_device() {
  thread_local CurrentDevice current;
  return current;
}

BeforeMode::BeforeMode(void (*install)(), When when) { installers(when).push_back(install); }

bool is_installed() { return installed; }

Scope::Scope(Kind kind, std::shared_ptr<Mode> mode) : frame_(std::make_shared<Frame>()) {
  const bool faking = kind != Kind::kSuspended;
  if (faking) install();
  if (kind == Kind::kEntered) pop_ended();
  frame_->outer = innermost;
  frame_->active = {mode.get(), kind == Kind::kEntered, kind == Kind::kEntered && !mode->computes};
  if (kind == Kind::kEntered) {
    has_entered_a_mode = true;
    compat::clear_autocast_cache();
    frame_->device_before = std::make_unique<CurrentDevice>(current_device());
    if (current_device().device >= mode->options.devices) current_device().device = 0;
    const std::lock_guard lock(mode->mutex);
    if (mode->attention_order.expired()) {
      frame_->attention_order = meta::hold_default_attention_order(mode->gpu.capability);
      mode->attention_order = frame_->attention_order;
    }
  }
  frame_->mode = std::move(mode);
  frame_->before = Switches::current();
  frames().push_back(frame_);
  if (innermost == nullptr) ++threads_with_frames;
  innermost = frame_.get();
  Switches{faking, faking, !faking && frame_->before.multithreaded_backward}.apply();
}

Scope::~Scope() {
  frame_->ended.store(true, std::memory_order_relaxed);
  if (innermost == frame_.get()) pop();
  if (!frame_->active.entered) return;
  frame_->attention_order.reset();
  pop_ended();
  compat::clear_autocast_cache();
}

Active active() {
  if (threads_with_frames.load(std::memory_order_relaxed) == 0) return {};
  const Frame* frame = innermost;
  while (frame != nullptr && frame->ended.load(std::memory_order_relaxed)) frame = frame->outer;
  return frame != nullptr ? frame->active : Active{};
}

bool ended_elsewhere() {
  return innermost != nullptr && innermost->ended && current_mode() == nullptr;
}

void leave_all_modes() {
  if (innermost == nullptr) return;
  for (Frame* frame = innermost; frame != nullptr; frame = frame->outer) {
    if (frame->active.entered && !frame->active.fakes_cpu) break;
    frame->ended.store(true, std::memory_order_relaxed);
  }
  pop_ended();
}

}  // namespace fake_tensor::dispatch
