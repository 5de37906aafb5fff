// Gives c10 a guard for CUDA devices, streams and events.
#include <bit>

#include "dispatch/compat/cuda.h"
#include "dispatch/core/host.h"
#include "dispatch/machine/machine.h"
#include "dispatch/machine/virtual_device.h"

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

// An event's handle is its time, moved so that it is never null.
void* handle_for(double seconds) { return std::bit_cast<void*>(seconds + 1); }
double time_of(void* event) { return std::max(std::bit_cast<double>(event) - 1, 0.0); }

Profiler& current_profiler() {
  return machine_of(current_mode() != nullptr ? *current_mode() : *default_mode()).profile;
}

// Nothing runs, so every stream is idle and every event has happened.
class VirtualGuard final : public compat::DeviceGuard {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }

  DeviceIndex deviceCount() const noexcept override {
    const Mode* mode = current_mode();
    return static_cast<DeviceIndex>(mode != nullptr ? mode->options.devices : 0);
  }

  c10::DeviceCapability getDeviceCapability(Device /*device*/) const override { return {}; }

  Device getDevice() const override { return {c10::kCUDA, current_device().device}; }
  void setDevice(Device device) const override { current_device().device = index_of(device); }
  Device exchangeDevice(Device device) const override {
    return {c10::kCUDA, std::exchange(current_device().device, index_of(device))};
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index() && device.index() < kMaxDevices)
      current_device().device = device.index();
  }

  Stream getStream(Device device) const override {
    const DeviceIndex index = index_of(device);
    return Stream(Stream::UNSAFE, {c10::kCUDA, index}, current_device().streams[index]);
  }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, {c10::kCUDA, index_of(device)});
  }
  Stream getNewStream(Device device, int priority) const override {
    TORCH_CHECK(current_mode() != nullptr, "no CUDA GPUs are available outside a FakeTensorMode");
    static std::atomic<c10::StreamId> made = 0;
    return Stream(Stream::UNSAFE, {c10::kCUDA, index_of(device)},
                  ++made * kPriorities - std::clamp(priority, 1 - kPriorities, 0));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return getNewStream(device, high_priority ? -1 : 0);
  }
  Stream exchangeStream(Stream stream) const override {
    const DeviceIndex index = index_of(stream.device());
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(current_device().streams[index], stream.id()));
  }
  void* getStreamNativeHandle(const Stream stream) const override {
    return std::bit_cast<void*>(stream.id());
  }
  bool queryStream(const Stream& /*stream*/) const override { return true; }
  // Of the explicit waits, PyTorch's sync debug mode minds only this one.
  void synchronizeStream(const Stream& stream) const override {
    if (Mode* mode = current_mode()) {
      machine_of(*mode).transfers.check_may_block(
          {.op = "Stream.synchronize", .location = user_location(), .source = stream.device()});
    }
    Clock& clock = current_profiler().clock;
    clock.block_host(clock.record(stream));
  }
  void synchronizeDevice(DeviceIndex /*index*/) const override {
    check_not_capturing("synchronize waits for the device");
    Clock& clock = current_profiler().clock;
    clock.block_host(clock.now());
  }

  void record(void** event, const Stream& stream, DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    Profiler& profiler = current_profiler();
    if (compat::enables_timing(flag)) profiler.start_clock();
    *event = handle_for(profiler.has_clock() ? profiler.clock.record(stream) : 0);
  }
  void block(void* event, const Stream& stream) const override {
    if (current_profiler().has_clock()) current_profiler().clock.wait(stream, time_of(event));
  }
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* event) const override {
    check_not_capturing("Event.synchronize waits for the device");
    current_profiler().clock.block_host(time_of(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    // Two real events are never at one time, and scripts divide by this.
    const double elapsed = 1000 * (time_of(end) - time_of(start));
    return elapsed == 0 ? 0.001 : elapsed;
  }
};

void install() {
  // Never destroyed: it has to outlive every fake tensor and every thread.
  static const auto* const guard = new VirtualGuard();
  if (!has_working_gpu()) compat::replace_cuda_guard(guard);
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
