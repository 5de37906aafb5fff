#include "fake_tensor/mode.h"

#include <absl/cleanup/cleanup.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/core/mode.h"
#include "dispatch/core/originals.h"
#include "dispatch/report/reports.h"
#include "fake_tensor/modules.h"

namespace fake_tensor {

using dispatch::Scope;

FakeTensorMode::FakeTensorMode(Options options)
    : mode_(dispatch::new_mode(std::move(options))),
      scope_(std::make_unique<Scope>(Scope::Kind::kEntered, mode_)) {
  if (!mode_->options.profile) return;
  internal::follow_modules();
  dispatch::reports_of(*mode_).profile.timeline.start();
}

FakeTensorMode::~FakeTensorMode() {
  scope_.reset();
  dispatch::forget_orphans();
}

const Options& FakeTensorMode::options() const { return mode_->options; }

std::vector<Assumption> FakeTensorMode::assumptions() const {
  const std::lock_guard lock(mode_->mutex);
  return mode_->assumptions;
}

std::vector<Transfer> FakeTensorMode::transfers() const {
  return dispatch::reports_of(*mode_).transfers.rows();
}

MemoryUsage FakeTensorMode::memory(int device) const {
  return dispatch::machine_of(*mode_).memory(device);
}

PeakMemory FakeTensorMode::memory_at_peak(int device) const {
  return dispatch::reports_of(*mode_).whole_profile("memory_at_peak").peak(device);
}

TimeEstimate FakeTensorMode::estimated_time() const {
  return dispatch::reports_of(*mode_).whole_profile("estimated_time").clock.estimate();
}

PeakMemory internal::peak_memory_of(const std::function<void()>& code) {
  dispatch::Mode* mode = dispatch::current_mode();
  TORCH_CHECK(mode != nullptr, "memory is counted only inside a FakeTensorMode");
  const std::shared_ptr<dispatch::Mode> kept = mode->shared_from_this();
  dispatch::Profiler& profiler = dispatch::reports_of(*kept).profile;
  const int window = profiler.open_window();
  absl::Cleanup on_error = [&] { profiler.close_window(window); };
  code();
  std::move(on_error).Cancel();
  return profiler.close_window(window);
}

std::vector<Transfer> internal::transfers_made_by(const std::function<void()>& code) {
  dispatch::Mode* mode = dispatch::current_mode();
  TORCH_CHECK(mode != nullptr, "transfers are recorded only inside a FakeTensorMode");
  const std::shared_ptr<dispatch::Mode> kept = mode->shared_from_this();
  const std::vector<Transfer> before = dispatch::reports_of(*kept).transfers.rows();
  code();
  return dispatch::reports_of(*kept).transfers.rows_since(before);
}

Join::Join(const FakeTensorMode& mode)
    : scope_(std::make_unique<Scope>(Scope::Kind::kEntered, mode.mode_)) {}

Join::~Join() = default;

Suspend::Suspend() : scope_(std::make_unique<Scope>(Scope::Kind::kSuspended, nullptr)) {
  compat::clear_autocast_cache();
}

Suspend::~Suspend() { compat::clear_autocast_cache(); }

}  // namespace fake_tensor
