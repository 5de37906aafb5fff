// DistributedDataParallel times its first steps with CUDA events, straight from the driver.
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "dispatch/core/mode.h"
#include "dispatch/device/virtual_device.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

struct NoTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override {
    return std::nullopt;
  }
};

using Timers = std::remove_pointer_t<decltype(c10d::TimerRegistry())>;
Timers::Creator cuda_timer_of(Timers& timers);

// An explicit instantiation may name a private member.
template <auto kCreators>
struct TimersAccess {
  friend Timers::Creator cuda_timer_of(Timers& timers) { return (timers.*kCreators)[c10::kCUDA]; }
};
template struct TimersAccess<&Timers::registry_>;

}  // namespace

void replace_ddp_timer() {
  const auto create = [real = cuda_timer_of(*c10d::TimerRegistry())](c10::Device device) {
    const bool on_gpu = dispatch::current_mode() == nullptr && dispatch::has_working_gpu();
    return on_gpu ? real(device) : std::make_unique<NoTimer>();
  };
  c10d::TimerRegistry()->Register(c10::kCUDA, create, c10::REGISTRY_PREFERRED);
}

}  // namespace fake_tensor::python
