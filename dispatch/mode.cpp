#include "dispatch/mode.h"

#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>

#include "dispatch/fake_impl.h"
#include "dispatch/interposer.h"
#include "dispatch/machine/machine.h"
#include "dispatch/machine/virtual_device.h"
#include "dispatch/per_thread.h"

namespace fake_tensor::dispatch {

// The parts of libtorch's thread-local state that a scope sets.
struct Switches {
  bool fake_included;
  bool borrow_excluded;
  // The engine has no queues for our devices, and its threads have no mode.
  bool multithreaded_backward;

  static Switches current() {
    return {c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Fake),
            c10::impl::tls_is_dispatch_key_excluded(kBorrowKey),
            c10::AutogradState::get_tls_state().get_multithreading_enabled()};
  }

  void apply() const {
    c10::impl::tls_set_dispatch_key_included(c10::DispatchKey::Fake, fake_included);
    c10::impl::tls_set_dispatch_key_excluded(kBorrowKey, borrow_excluded);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(multithreaded_backward);
  }
};

struct Frame {
  std::shared_ptr<Mode> mode;
  Active active;
  Switches before{};
  Frame* outer = nullptr;
  std::unique_ptr<Selection> selection_before;
  std::atomic<bool> ended = false;
};

namespace {

// A plain pointer stays readable while the thread's other thread-locals are destroyed.
thread_local Frame* innermost = nullptr;

struct Stack {
  std::vector<std::shared_ptr<Frame>> frames;
  ~Stack() { innermost = nullptr; }
};

auto& frames() { return per_thread<Stack>().frames; }

void pop() {
  const std::shared_ptr<Frame> frame = std::move(frames().back());
  frames().pop_back();
  innermost = frame->outer;
  frame->before.apply();
  if (frame->selection_before != nullptr) selection() = *frame->selection_before;
}

// A frame that ended out of order, or on another thread, is skipped until a user's guard next
// begins or ends here. Popping it in the middle of an operator would be undone by libtorch's own
// guards.
void pop_ended() {
  while (innermost != nullptr && innermost->ended.load(std::memory_order_relaxed)) pop();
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
  machine = std::make_unique<Machine>(options);
}

Mode::~Mode() = default;

Scope::Scope(Kind kind, std::shared_ptr<Mode> mode) : frame_(std::make_shared<Frame>()) {
  const bool faking = kind != Kind::kSuspended;
  if (faking) install();
  if (kind == Kind::kEntered) pop_ended();
  frame_->outer = innermost;
  frame_->active = {mode.get(), kind == Kind::kEntered};
  if (kind == Kind::kEntered) {
    frame_->selection_before = std::make_unique<Selection>(selection());
    if (selection().device >= mode->options.devices) selection().device = 0;
  }
  frame_->mode = std::move(mode);
  frame_->before = Switches::current();
  frames().push_back(frame_);
  innermost = frame_.get();
  Switches{faking, faking, !faking && frame_->before.multithreaded_backward}.apply();
}

Scope::~Scope() {
  frame_->ended.store(true, std::memory_order_relaxed);
  if (innermost == frame_.get()) pop();
  if (frame_->active.entered) pop_ended();
}

Active active() {
  const Frame* frame = innermost;
  while (frame != nullptr && frame->ended.load(std::memory_order_relaxed)) frame = frame->outer;
  return frame != nullptr ? frame->active : Active{};
}

const std::shared_ptr<Mode>& default_mode() {
  static const auto* const mode = new std::shared_ptr<Mode>(std::make_shared<Mode>(Options{}));
  return *mode;
}

void leave_all_modes() {
  if (innermost == nullptr) return;
  for (const auto& frame : frames()) frame->ended.store(true, std::memory_order_relaxed);
  pop_ended();
}

}  // namespace fake_tensor::dispatch
