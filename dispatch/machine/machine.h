// A mode's virtual machine.
#pragma once

#include <ATen/core/Generator.h>

#include <array>
#include <atomic>

#include "dispatch/core/observer.h"
#include "dispatch/machine/caching_allocator.h"
#include "dispatch/machine/cuda_graph.h"
#include "dispatch/machine/memory_ledger.h"
#include "dispatch/machine/profiler.h"
#include "dispatch/machine/transfer_ledger.h"

namespace fake_tensor::dispatch {

// Moves a GPU's generator on with each draw.
struct DrawCounter final : Observer {
  void on_call(const Event& event) override;
};

class Machine final : public Mode {
 public:
  explicit Machine(Options chosen);
  ~Machine();

  CachingAllocator& allocator(c10::DeviceIndex index) { return device(index).allocator; }
  const at::Generator& generator(c10::Device cuda) { return device(cuda.index()).generator; }

  // Refuses a device that the machine does not have.
  MemoryUsage memory(int64_t index);

  // Refuses unless the profile began with the mode.
  Profiler& whole_profile(std::string_view caller);

  const int threads_per_multiprocessor;
  Profiler profile{*this};
  MemoryHistory history;
  TransferLedger transfers{profile};

 private:
  struct Device {
    Device(c10::DeviceIndex index, Machine& machine);

    CachingAllocator allocator;
    at::Generator generator;
  };

  Device& device(c10::DeviceIndex index) {
    Device* found = devices_.at(index).load(std::memory_order_acquire);
    return found != nullptr ? *found : add_device(index);
  }
  Device& add_device(c10::DeviceIndex index);

  MemoryLedger memory_;
  DrawCounter draws_;
  GraphCapture capture_;
  uint64_t seed_;
  // Made on first use. A tensor from a larger machine may bring a device that this one lacks.
  std::array<std::atomic<Device*>, kMaxDevices> devices_{};
};

inline Machine& machine_of(Mode& mode) { return static_cast<Machine&>(mode); }

inline std::shared_ptr<Mode> new_mode(Options options) {
  return std::make_shared<Machine>(std::move(options));
}

// For the library's own runs, which must not use up the user's random numbers.
inline std::shared_ptr<Mode> new_private_mode(Options options) {
  std::shared_ptr<Mode> mode = new_mode(std::move(options));
  mode->own_draws.emplace();
  return mode;
}

// For fake tensors that are reached with no scope and belong to no mode.
const std::shared_ptr<Mode>& default_mode();

}  // namespace fake_tensor::dispatch
