// Gives c10 a guard for CUDA devices, streams and events. Outside a mode, a real GPU's own answers.
#include <bit>

#include "dispatch/compat/cuda.h"
#include "dispatch/core/host.h"
#include "dispatch/device/machine.h"
#include "dispatch/device/virtual_device.h"

namespace fake_tensor::dispatch {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

// As in CUDA's own stream ids, the low bits hold the priority, which is from 0 to -3.
constexpr int kPriorities = 4;

void check_ordinal(DeviceIndex index, int count) {
  if (index >= 0 && index < count) return;
  constexpr int kCudaErrorInvalidDevice = 101;
  throw c10::AcceleratorError(
      {__func__, __FILE__, __LINE__}, kCudaErrorInvalidDevice,
      c10::str("CUDA error: invalid device ordinal\ncuda:", int{index},
               " was asked for, and the virtual machine has ", count, " (the option `devices`)."));
}

// Outside a mode the guard still serves fake tensors that outlived theirs, on whichever device.
DeviceIndex index_of(Device device) {
  const DeviceIndex index = device.has_index() ? device.index() : current_device().device;
  const Active scope = active();
  check_ordinal(index, scope.entered ? scope.mode->options.devices : kMaxDevices);
  return index;
}

struct VirtualEvent {
  double time = 0;
  Races::Progress progress{};
};

// No address has this bit, so it tells our events from real ones.
constexpr uintptr_t kOurs = uintptr_t{1} << 62;
bool is_ours(void* event) { return (std::bit_cast<uintptr_t>(event) & kOurs) != 0; }
void* handle_for(VirtualEvent* event) {
  return std::bit_cast<void*>(std::bit_cast<uintptr_t>(event) | kOurs);
}
const VirtualEvent& event_of(void* handle) {
  static const auto* const never_recorded = new VirtualEvent();
  return is_ours(handle) ? *std::bit_cast<VirtualEvent*>(std::bit_cast<uintptr_t>(handle) ^ kOurs)
                         : *never_recorded;
}
double time_of(void* event) { return event_of(event).time; }

// With no stream, it is the host that waits, or that learns how far the GPU is.
void wait_for(void* event, std::optional<Stream> stream = std::nullopt) {
  if (Mode* mode = current_mode()) machine_of(*mode).races.wait(stream, event_of(event).progress);
}

// Null unless the machine has a working GPU.
const c10::impl::DeviceGuardImplInterface* guard_of_gpu = nullptr;

// Outside a mode, nothing is timed.
Clock* current_clock() {
  Mode* mode = current_mode();
  return mode != nullptr && machine_of(*mode).has_clock() ? &machine_of(*mode).clock : nullptr;
}

#define FAKE_TENSOR_OUTSIDE_A_MODE(call) \
  if (real() != nullptr) return real()->call
#define FAKE_TENSOR_FOR_REAL_EVENT(event, call) \
  if (guard_of_gpu != nullptr && (event) != nullptr && !is_ours(event)) return guard_of_gpu->call

// Nothing runs, so every stream is idle and every event has happened.
class VirtualGuard final : public compat::DeviceGuard {
 public:
  const DeviceGuardImplInterface* real() const override {
    return current_mode() == nullptr ? guard_of_gpu : nullptr;
  }
  bool is_capturing() const override { return CudaGraph::being_captured() != nullptr; }
  c10::DeviceType type() const override { return c10::kCUDA; }

  DeviceIndex deviceCount() const noexcept override {
    FAKE_TENSOR_OUTSIDE_A_MODE(deviceCount());
    const Mode* mode = current_mode();
    return static_cast<DeviceIndex>(mode != nullptr ? mode->options.devices : 0);
  }

  Device getDevice() const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(getDevice());
    return {c10::kCUDA, current_device().device};
  }
  void setDevice(Device device) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(setDevice(device));
    current_device().device = index_of(device);
  }
  Device exchangeDevice(Device device) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(exchangeDevice(device));
    return {c10::kCUDA, std::exchange(current_device().device, index_of(device))};
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    FAKE_TENSOR_OUTSIDE_A_MODE(uncheckedSetDevice(device));
    if (device.has_index() && device.index() < kMaxDevices)
      current_device().device = device.index();
  }

  Stream getStream(Device device) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(getStream(device));
    const DeviceIndex index = index_of(device);
    return Stream(Stream::UNSAFE, {c10::kCUDA, index}, current_device().streams[index]);
  }
  Stream getDefaultStream(Device device) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(getDefaultStream(device));
    return Stream(Stream::DEFAULT, {c10::kCUDA, index_of(device)});
  }
  Stream getNewStream(Device device, int priority) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(getNewStream(device, priority));
    TORCH_CHECK(current_mode() != nullptr, "no CUDA GPUs are available outside a FakeTensorMode");
    static std::atomic<c10::StreamId> made = 0;
    return Stream(Stream::UNSAFE, {c10::kCUDA, index_of(device)},
                  ++made * kPriorities - std::clamp(priority, 1 - kPriorities, 0));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(getStreamFromGlobalPool(device, high_priority));
    return getNewStream(device, high_priority ? -1 : 0);
  }
  Stream exchangeStream(Stream stream) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(exchangeStream(stream));
    const DeviceIndex index = index_of(stream.device());
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(current_device().streams[index], stream.id()));
  }
  bool queryStream(const Stream& stream) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(queryStream(stream));
    if (Mode* mode = current_mode()) machine_of(*mode).races.synchronize(stream);
    return true;
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(recordDataPtrOnStream(data, stream));
    if (is_computing()) machine_of(*current_mode()).races.record_stream(data, stream);
  }
  // Of the explicit waits, PyTorch's sync debug mode minds only this one.
  void synchronizeStream(const Stream& stream) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(synchronizeStream(stream));
    if (Mode* mode = current_mode()) {
      machine_of(*mode).check_may_block(
          {.op = "Stream.synchronize", .location = user_location(), .source = stream.device()});
      machine_of(*mode).races.synchronize(stream);
    }
    if (Clock* clock = current_clock()) clock->block_host(clock->record(stream));
  }
  void synchronizeDevice(DeviceIndex index) const override {
    FAKE_TENSOR_OUTSIDE_A_MODE(synchronizeDevice(index));
    check_not_capturing("synchronize waits for the device");
    if (Mode* mode = current_mode()) {
      if (const auto finish = machine_of(*mode).before_synchronize.load()) finish();
      machine_of(*mode).races.synchronize(index < 0 ? current_device().device : index);
    }
    if (Clock* clock = current_clock()) clock->block_host(clock->now());
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag flag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", int{index},
                " does not match recording stream's device index ", int{stream.device_index()},
                ".");
    if (is_ours(*event)) destroyEvent(std::exchange(*event, nullptr), index);
    FAKE_TENSOR_OUTSIDE_A_MODE(record(event, stream, index, flag));
    destroyEvent(*event, index);
    Mode* mode = current_mode();
    if (mode != nullptr && compat::enables_timing(flag)) machine_of(*mode).start_clock();
    *event = handle_for(new VirtualEvent{
        current_clock() != nullptr ? current_clock()->record(stream) : 0,
        mode != nullptr ? machine_of(*mode).races.record(stream) : Races::Progress()});
  }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    FAKE_TENSOR_FOR_REAL_EVENT(event, destroyEvent(event, index));
    if (is_ours(event)) delete &event_of(event);
  }
  void block(void* event, const Stream& stream) const override {
    if (current_mode() == nullptr) FAKE_TENSOR_FOR_REAL_EVENT(event, block(event, stream));
    wait_for(event, stream);
    if (Clock* clock = current_clock()) clock->wait(stream, time_of(event));
  }
  bool queryEvent(void* event) const override {
    FAKE_TENSOR_FOR_REAL_EVENT(event, queryEvent(event));
    wait_for(event);
    return true;
  }
  void synchronizeEvent(void* event) const override {
    FAKE_TENSOR_FOR_REAL_EVENT(event, synchronizeEvent(event));
    check_not_capturing("Event.synchronize waits for the device");
    wait_for(event);
    if (Clock* clock = current_clock()) clock->block_host(time_of(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex index) const override {
    TORCH_CHECK(is_ours(start) == is_ours(end),
                "elapsed_time: one event was recorded in a FakeTensorMode, and the other outside");
    FAKE_TENSOR_FOR_REAL_EVENT(start, elapsedTime(start, end, index));
    // Two real events are never at one time, and scripts divide by this.
    const double elapsed = 1000 * (time_of(end) - time_of(start));
    return elapsed == 0 ? 0.001 : elapsed;
  }
};

#undef FAKE_TENSOR_OUTSIDE_A_MODE
#undef FAKE_TENSOR_FOR_REAL_EVENT

void install() {
  // Never destroyed: it has to outlive every fake tensor and every thread.
  static const auto* const guard = [] {
    if (has_working_gpu()) guard_of_gpu = c10::impl::getDeviceGuardImpl(c10::kCUDA);
    return new VirtualGuard();
  }();
  compat::replace_cuda_guard(guard);
}

// PyTorch's own fake mode may have replaced it since the last time.
const BeforeMode kInstallDeviceGuard(&install, BeforeMode::When::kEach);

}  // namespace

Device resolve_cuda_device(DeviceIndex index, const Mode& mode) {
  if (index < 0) index = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
  check_ordinal(index, mode.options.devices);
  return {c10::kCUDA, index};
}

}  // namespace fake_tensor::dispatch
