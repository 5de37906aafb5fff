// DistributedDataParallel times its first steps with CUDA events, straight from the driver.
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

struct NoTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override {
    return std::nullopt;
  }
};

}  // namespace

void replace_ddp_timer() {
  c10d::TimerRegistry()->Register(
      c10::kCUDA, [](c10::Device) { return std::make_unique<NoTimer>(); }, c10::REGISTRY_PREFERRED);
}

}  // namespace fake_tensor::python
