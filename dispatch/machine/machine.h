// The state of one mode's virtual machine.
#pragma once

#include <ATen/core/Generator.h>

#include <array>
#include <atomic>

#include "dispatch/machine/caching_allocator.h"
#include "dispatch/machine/timeline.h"
#include "dispatch/machine/transfer_ledger.h"
#include "dispatch/mode.h"
#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

class Machine {
 public:
  explicit Machine(const Options& options);
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  CachingAllocator& allocator(c10::DeviceIndex index) { return device(index).allocator; }
  const at::Generator& generator(c10::Device device);

  // Refuses a device that the machine does not have.
  MemoryUsage memory(int64_t index);

  Timeline timeline;
  TransferLedger transfers{timeline};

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

  const Options& options_;
  uint64_t seed_;
  // Made on first use. A tensor from a larger machine may bring a device that this one lacks.
  std::array<std::atomic<Device*>, kMaxDevices> devices_{};
};

}  // namespace fake_tensor::dispatch
