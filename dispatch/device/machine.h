// A mode's virtual machine.
#pragma once

#include <ATen/core/Generator.h>

#include <array>
#include <atomic>

#include "dispatch/core/observer.h"
#include "dispatch/device/caching_allocator.h"
#include "dispatch/device/clock.h"
#include "dispatch/device/cuda_graph.h"
#include "dispatch/device/races.h"

namespace fake_tensor::dispatch {

// Moves a GPU's generator on with each draw.
struct DrawCounter final : Observer {
  void on_call(const Event& event) override;
};

// The reports on a machine derive from it (report/reports.h).
class Machine : public Mode {
 public:
  // The levels of torch.cuda.set_sync_debug_mode.
  enum OnBlocking : uint8_t { kAllow, kWarn, kThrow };

  virtual ~Machine();

  CachingAllocator& allocator(c10::DeviceIndex index) { return device(index).allocator; }
  const at::Generator& generator(c10::Device cuda) { return device(cuda.index()).generator; }
  // The one that an operator's argument names, or else the device's.
  at::Generator generator_for(const c10::IValue& argument, c10::Device cuda);

  // CUDA does not survive a fork, once it has been used.
  void check_not_forked();

  // Refuses a device that the machine does not have.
  MemoryUsage memory(int64_t index);

  // Warns or throws, as `on_blocking` says. During a CUDA graph's capture it always throws.
  void check_may_block(const Transfer& transfer) const;

  // From then on each call advances the clock. Before that it costs nothing.
  virtual void start_clock() = 0;
  bool has_clock() const { return profiler.load(std::memory_order_relaxed) != nullptr; }

  const int threads_per_multiprocessor;
  Clock clock{gpu, options.network};
  MemoryHistory history;
  Races races{computes};
  // What a wait for a whole device finishes first, such as the receives that nobody waited for.
  std::atomic<void (*)()> before_synchronize = nullptr;
  // The errors of collectives that would have hung. `mutex` protects them.
  std::vector<std::string> hangs;
  std::atomic<BlockObserver*> block_observer = nullptr;
  std::atomic<int> on_blocking = kAllow;

 protected:
  explicit Machine(Options chosen);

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

  DrawCounter draws_;
  GraphCapture capture_;
  uint64_t seed_;
  std::atomic<uint32_t> used_at_fork_depth_ = 0;
  // Made on first use. A tensor from a larger machine may bring a device that this one lacks.
  std::array<std::atomic<Device*>, kMaxDevices> devices_{};
};

inline Machine& machine_of(Mode& mode) { return static_cast<Machine&>(mode); }

}  // namespace fake_tensor::dispatch
