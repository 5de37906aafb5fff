#include "dispatch/shortcut.h"

#include <c10/core/impl/FakeTensorModeTLS.h>

#include "dispatch/device_rules.h"
#include "dispatch/originals.h"
#include "dispatch/real_data.h"
#include "dispatch/run_fake.h"

namespace fake_tensor::dispatch {

Mode* mode_for_shortcut(c10::DispatchKeySet keys) {
  const Active scope = active();
  const bool ours = scope.entered && !keys.has_backend(c10::BackendComponent::MetaBit) &&
                    c10::impl::FakeTensorModeTLS::get_state() == nullptr;
  return ours ? scope.mode : nullptr;
}

FakeStorage* ordinary_storage(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!is_fake(tensor) || impl.has_symbolic_sizes_strides() || impl.is_meta()) return nullptr;
  FakeStorage* storage = fake_storage(tensor);
  if (storage->original != nullptr) storage->original->note_use(tensor);
  return storage;
}

void Shortcut::add(const at::Tensor& tensor) {
  if (!tensor.defined()) return key_.add(std::nullopt);
  FakeStorage* storage = ordinary_storage(tensor);
  if (storage == nullptr) {
    ordinary_ &= tensor.unsafeGetTensorImpl()->is_wrapped_number() && !is_fake(tensor);
    if (!ordinary_) return;
  }
  // Writing to what is also read needs overlap checks.
  if (plan_.writes && !operands_.empty() && operands_[0].storage == storage) ordinary_ = false;
  operands_.push_back({.tensor = &tensor, .storage = storage});
  key_.add(tensor);
}

// False when the values are to be followed. In place, nothing changes if `self` was unknown.
bool Shortcut::find_unknown() {
  if (plan_.is_view) return true;
  if (plan_.uninitialized) {
    unknown_ = {&plan_, nullptr, Unknown::Reason::kUninitialized};
    return true;
  }
  for (const Operand& operand : operands_) {
    if (operand.storage != nullptr && operand.storage->is_unknown(unknown_)) {
      return !unknown_.is_verdict;
    }
    if (plan_.writes) break;
  }
  return false;
}

bool Shortcut::look_up() {
  if (!lookup_.emplace(key_, operands_, mode_).allows_shortcut() || !find_unknown()) return false;
  if (plan_.accumulates_gradients) protect_real_gradient();
  return true;
}

at::Tensor Shortcut::next_output() {
  at::Tensor output = lookup_->next_tensor(unknown_);
  if (output.defined()) observe_output(output);
  return output;
}

bool Shortcut::is_new_view() const {
  return plan_.is_view && plan_.kernel == Kernel::kComposite && plan_.rule == nullptr &&
         !plan_.accumulates_gradients && key_.usable() && operands_[0].storage != nullptr;
}

at::Tensor Shortcut::remember_view(at::Tensor view) {
  restore_device(view, *operands_[0].storage);
  c10::IValue output(std::move(view));
  lookup_->remember(output, /*allows_shortcut=*/true);
  return std::move(output).toTensor();
}

bool Shortcut::run_in_full(c10::ArrayRef<c10::IValue> arguments, Outputs& outputs) {
  Invocation call(plan_, arguments, {&mode_, /*entered=*/true});
  call.device = device_of_call(call);
  if (call.device.is_meta() || stays_real(call)) return false;
  run_fake(call, &*lookup_, outputs);
  return true;
}

}  // namespace fake_tensor::dispatch
