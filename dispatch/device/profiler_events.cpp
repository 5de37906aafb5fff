// Gives PyTorch's profiler the clock. Without CUPTI it records an event around each operator.
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "dispatch/device/machine.h"

namespace fake_tensor::dispatch {
namespace {

namespace stubs = torch::profiler::impl;

class ProfilerEvents final : public stubs::ProfilerStubs {
 public:
  void record(c10::DeviceIndex* device, stubs::ProfilerVoidEventStub* event,
              int64_t* cpu_ns) const override {
    if (current_mode() == nullptr) return real_->record(device, event, cpu_ns);
    Machine& machine = machine_of(*current_mode());
    machine.start_clock();
    if (device != nullptr) *device = current_device().device;
    if (cpu_ns != nullptr) *cpu_ns = c10::getTime();
    *event = std::shared_ptr<double>(new double(machine.clock.now()), Ours());
  }

  float elapsed(const stubs::ProfilerVoidEventStub* start,
                const stubs::ProfilerVoidEventStub* end) const override {
    if (std::get_deleter<Ours>(*start) == nullptr || std::get_deleter<Ours>(*end) == nullptr)
      return real_->elapsed(start, end);
    return static_cast<float>(
        1e6 * (*static_cast<double*>(end->get()) - *static_cast<double*>(start->get())));
  }

  void mark(const char* name) const override { real_->mark(name); }
  void rangePush(const char* name) const override { real_->rangePush(name); }
  void rangePop() const override { real_->rangePop(); }
  bool enabled() const override { return current_mode() != nullptr || real_->enabled(); }
  void onEachDevice(std::function<void(int)> op) const override {
    current_mode() != nullptr ? op(current_device().device) : real_->onEachDevice(std::move(op));
  }
  void synchronize() const override {
    if (current_mode() == nullptr) real_->synchronize();
  }

 private:
  // This deleter tells our events from CUDA's, which may be read after the mode has ended.
  struct Ours : std::default_delete<double> {};

  const stubs::ProfilerStubs* real_ = stubs::cudaStubs();
};

const BeforeMode kInstallProfilerEvents([] {
  static auto* const events = new ProfilerEvents();
  stubs::registerCUDAMethods(events);
});

}  // namespace
}  // namespace fake_tensor::dispatch
