#include "dispatch/core/progress.h"

#include <absl/strings/str_format.h>

#include "dispatch/core/host.h"

namespace fake_tensor::dispatch {

void Progress::advance() {
  constexpr std::chrono::seconds kInterval(5);
  const auto now = std::chrono::steady_clock::now();
  if (++done_ == total_ || now - shown_ < kInterval) return;
  shown_ = now;
  absl::FPrintF(stderr, "fake_tensor: %s, %d of %d\n", what_, done_, total_);
  host().check_interrupt();
}

}  // namespace fake_tensor::dispatch
