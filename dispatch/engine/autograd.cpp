// Backward passes on fake tensors.
#include "dispatch/compat/autograd.h"

#include <c10/core/AutogradState.h>

#include "dispatch/engine/steps.h"

namespace fake_tensor::dispatch {
namespace {

// A pass from fake tensors resumes their mode. The Python package does the same for its engine.
void run_backward(c10::ArrayRef<at::Tensor> gradients, c10::function_ref<void()> run) {
  std::optional<Scope> scope;
  for (const at::Tensor& gradient : gradients) {
    if (current_mode() != nullptr || !is_fake(gradient)) continue;
    scope.emplace(Scope::Kind::kResumed, fake_storage(gradient)->mode());
  }
  prepare_engine();
  run();
}

const BeforeMode kInstallAutograd([] { compat::wrap_backward(&run_backward); });

}  // namespace

void prepare_engine() {
  if (current_mode() == nullptr) return;
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const Scope real_devices(Scope::Kind::kSuspended, nullptr);
  compat::start_engine_threads();
}

}  // namespace fake_tensor::dispatch
