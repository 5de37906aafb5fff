#include "dispatch/device/machine.h"

#include <ATen/CPUGeneratorImpl.h>

#include "dispatch/device/profiles.h"
#include "dispatch/device/virtual_device.h"

namespace fake_tensor::dispatch {
namespace {

// The generator is looked up once, since to ask for it means that a real draw is coming.
uint64_t cpu_seed() {
  static const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  return generator.current_seed();
}

}  // namespace

void DrawCounter::on_call(const Event& event) {
  const Plan& plan = event.plan;
  if (!plan.random || !event.device.is_cuda() || !plan.draws_random_numbers(event.arguments()))
    return;
  advance_virtual_generator(
      machine_of(event.mode).generator_for(event.argument("generator"), event.device));
}

at::Generator Machine::generator_for(const c10::IValue& argument, c10::Device cuda) {
  return argument.isGenerator() && argument.toGenerator().defined() ? argument.toGenerator()
                                                                    : generator(cuda);
}

void Machine::check_not_forked() {
  uint32_t depth = used_at_fork_depth_.load(std::memory_order_relaxed);
  if (depth == 0) used_at_fork_depth_ = depth = fork_depth;
  TORCH_CHECK(depth == fork_depth,
              "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
              "you must use the 'spawn' start method");
}

Machine::Device::Device(c10::DeviceIndex index, Machine& machine)
    : allocator(index, machine.options, machine.block_observer, machine.history),
      generator(new_virtual_generator({c10::kCUDA, index}, machine.seed_)) {}

// manual_seed gives every device the CPU's seed, so one called before the mode holds inside it.
Machine::Machine(Options chosen)
    : Mode(std::move(chosen)),
      threads_per_multiprocessor(multiprocessor_of(gpu).threads),
      seed_(cpu_seed()) {
  observers = {&draws_, &capture_};
}

Machine::~Machine() {
  for (const std::atomic<Device*>& device : devices_) delete device.load();
}

Machine::Device& Machine::add_device(c10::DeviceIndex index) {
  // With computed values, each call says so itself.
  if (uint32_t never = 0; !computes) used_at_fork_depth_.compare_exchange_strong(never, fork_depth);
  auto made = std::make_unique<Device>(index, *this);
  Device* found = nullptr;
  return devices_.at(index).compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

MemoryUsage Machine::memory(int64_t index) {
  TORCH_CHECK_VALUE(index >= 0 && index < options.devices, "memory: there is no cuda:", index,
                    " on a machine with ", options.devices, " devices");
  return allocator(static_cast<c10::DeviceIndex>(index)).usage();
}

void Machine::check_may_block(const Transfer& transfer) const {
  if (CudaGraph::being_captured() != nullptr) check_not_capturing(c10::str(transfer));
  if (on_blocking == kAllow) return;
  TORCH_CHECK(on_blocking != kThrow, "called a synchronizing CUDA operation: ", transfer);
  TORCH_WARN("called a synchronizing CUDA operation: ", transfer);
}

}  // namespace fake_tensor::dispatch
