#include "dispatch/machine/machine.h"

#include <ATen/CPUGeneratorImpl.h>

#include "dispatch/machine/virtual_generator.h"

namespace fake_tensor::dispatch {

Machine::Device::Device(c10::DeviceIndex index, Machine& machine)
    : allocator(index, machine.options_, machine.timeline),
      generator(new_default_generator({c10::kCUDA, index}, machine.seed_)) {}

// manual_seed gives every device the CPU's seed, so one called before the mode holds inside it.
Machine::Machine(const Options& options)
    : options_(options), seed_(at::detail::getDefaultCPUGenerator().current_seed()) {}

Machine::~Machine() {
  for (const std::atomic<Device*>& device : devices_) delete device.load();
}

Machine::Device& Machine::add_device(c10::DeviceIndex index) {
  auto made = std::make_unique<Device>(index, *this);
  Device* found = nullptr;
  return devices_.at(index).compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

const at::Generator& Machine::generator(c10::Device cuda) { return device(cuda.index()).generator; }

MemoryUsage Machine::memory(int64_t index) {
  TORCH_CHECK_VALUE(index >= 0 && index < options_.devices, "memory: there is no cuda:", index,
                    " on a machine with ", options_.devices, " devices");
  return allocator(static_cast<c10::DeviceIndex>(index)).usage();
}

}  // namespace fake_tensor::dispatch
