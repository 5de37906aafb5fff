// A virtual machine with its ledgers and its profiler. Every mode is one.
#pragma once

#include "dispatch/device/machine.h"
#include "dispatch/report/memory_ledger.h"
#include "dispatch/report/profiler.h"
#include "dispatch/report/transfer_ledger.h"

namespace fake_tensor::dispatch {

class Reports final : public Machine {
 public:
  explicit Reports(Options chosen) : Machine(std::move(chosen)) {
    observers.insert(observers.begin(), {&memory_, &transfers});
    if (computes) observers.insert(observers.begin() + 1, &races);
    if (options.profile) profile.start();
  }

  void start_clock() override { profiler = &profile; }

  // Refuses unless the profile began with the mode.
  Profiler& whole_profile(std::string_view caller) {
    TORCH_CHECK(options.profile, caller, " needs a mode with ",
                spelled("Options::profile", "profile=True"));
    return profile;
  }

  Profiler profile{*this};
  TransferLedger transfers{*this, profile.timeline};

 private:
  MemoryLedger memory_;
};

inline Reports& reports_of(Mode& mode) { return static_cast<Reports&>(mode); }

inline std::shared_ptr<Mode> new_mode(Options options) {
  return std::make_shared<Reports>(std::move(options));
}

// For the library's own runs, which must not use up the user's random numbers.
inline std::shared_ptr<Mode> new_private_mode(Options options) {
  options.compute_values = false;
  std::shared_ptr<Mode> mode = new_mode(std::move(options));
  mode->own_draws.emplace();
  return mode;
}

// For fake tensors that are reached with no scope and belong to no mode.
[[gnu::visibility("default")]] inline const std::shared_ptr<Mode>& default_mode() {
  static const auto* const mode = new std::shared_ptr<Mode>(new_mode({}));
  return *mode;
}

}  // namespace fake_tensor::dispatch
