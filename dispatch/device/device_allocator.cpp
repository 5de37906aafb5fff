// Gives at::accelerator and torch.accelerator the mode's allocators. Outside a mode, the build's
// own allocator answers.
#include "dispatch/compat/cuda.h"
#include "dispatch/device/machine.h"
#include "dispatch/device/virtual_device.h"

namespace fake_tensor::dispatch {
namespace {

class VirtualAllocator final : public compat::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return real().allocate(bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return real().raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    real().copy_data(to, from, bytes);
  }

  bool initialized() override { return is_faking() || (real_ != nullptr && real_->initialized()); }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    if (!is_faking()) return real().recordStream(data, stream);
    machine_of(*current_mode()).races.record_stream(data, stream);
  }
  void emptyCache(c10::MempoolId_t pool) override {
    if (!is_faking()) return real().emptyCache(pool);
    for (int index = 0; index < current_mode()->options.devices; ++index) {
      of(static_cast<c10::DeviceIndex>(index)).empty_cache();
    }
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    return is_faking() ? of(index).stats() : real().getDeviceStats(index);
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    is_faking() ? of(index).reset_totals() : real().resetAccumulatedStats(index);
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    is_faking() ? of(index).reset_peaks() : real().resetPeakStats(index);
  }
  std::optional<std::pair<size_t, size_t>> memory_info(c10::DeviceIndex index) override {
    if (!is_faking()) return std::nullopt;
    return std::pair<size_t, size_t>(of(index).available(), current_mode()->gpu.memory);
  }

 private:
  static CachingAllocator& of(c10::DeviceIndex index) {
    Mode& mode = *current_mode();
    return machine_of(mode).allocator(resolve_cuda_device(index, mode).index());
  }
  c10::DeviceAllocator& real() const override {
    TORCH_CHECK(real_ != nullptr, "Torch not compiled with CUDA enabled");
    return *real_;
  }

  c10::DeviceAllocator* real_ = compat::cuda_allocator();
};

const BeforeMode kInstallAllocator([] {
  c10::SetAllocator(c10::kCUDA, new VirtualAllocator(), /*priority=*/1);
});

}  // namespace
}  // namespace fake_tensor::dispatch
