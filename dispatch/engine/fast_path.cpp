#include "dispatch/engine/fast_path.h"

#include "dispatch/compat/kernels.h"
#include "dispatch/core/originals.h"
#include "dispatch/engine/steps.h"

namespace fake_tensor::dispatch {

Mode* mode_for_fast_path(c10::DispatchKeySet keys) {
  const Active scope = active();
  const bool ours = scope.fakes_cpu && !keys.has_backend(c10::BackendComponent::MetaBit) &&
                    !compat::is_for_python_first(keys) && !compat::in_pytorchs_fake_mode() &&
                    scope.mode->routes == Mode::Routes::kAll;
  return ours ? scope.mode : nullptr;
}

FakeStorage* ordinary_storage(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  constexpr c10::DispatchKeySet kDenseAndFake{c10::DispatchKey::Dense, c10::DispatchKey::Fake};
  FakeStorage* storage = impl.key_set().has_all(kDenseAndFake) ? fake_storage(tensor) : nullptr;
  if (storage == nullptr || impl.has_symbolic_sizes_strides() || impl.is_meta()) return nullptr;
  if (storage->original != nullptr) storage->original->note_use(tensor);
  return storage;
}

void FastPath::add(const at::ITensorListRef& list) {
  key_.add_length(list.size());
  uint32_t index = 0;
  for (const at::Tensor& tensor : list) add_operand(tensor, index++);
  ++argument_;
}

// Flattened, since each operand of each call comes here.
[[gnu::flatten]] void FastPath::add_operand(const at::Tensor& tensor, uint32_t index) {
  if (!tensor.defined()) return key_.add(std::nullopt);
  FakeStorage* storage = ordinary_storage(tensor);
  if (storage == nullptr) {
    ordinary_ &= tensor.unsafeGetTensorImpl()->is_wrapped_number() && !is_fake(tensor);
    if (!ordinary_) return;
  } else {
    has_guess_ |= storage->has_guess();
  }
  // Writing to what is also read needs overlap checks.
  if (plan_.writes && !operands_.empty() && operands_[0].storage == storage) ordinary_ = false;
  const auto kind = storage != nullptr ? Operand::Kind::kFake : Operand::Kind::kNumber;
  operands_.push_back({&tensor, storage, argument_, index, kind, argument_->written});
  key_.add(tensor);
}

// False when the values are to be followed. In place, nothing changes if `self` was unknown.
bool FastPath::find_unknown() {
  if (plan_.is_view) return true;
  if (plan_.traits.values == meta::Values::kUninitialized) {
    unknown_ = {&plan_, nullptr, Unknown::Reason::kUninitialized};
    return true;
  }
  if (has_guess_) return false;
  for (const Operand& operand : operands_) {
    if (operand.storage != nullptr && operand.storage->is_unknown(unknown_)) return true;
    if (plan_.writes) break;
  }
  return false;
}

bool FastPath::look_up() {
  if (!lookup_.emplace(key_, operands_, mode_).allows_fast_path() || !find_unknown()) return false;
  if (plan_.traits.stores_gradients) protect_real_gradient();
  return true;
}

bool FastPath::is_new_view() const {
  return plan_.is_view && plan_.kernel == Kernel::kComposite && plan_.rule == nullptr &&
         !plan_.traits.stores_gradients && key_.usable() && operands_[0].storage != nullptr;
}

at::Tensor FastPath::remember_view(at::Tensor view) {
  restore_device(view, *operands_[0].storage);
  c10::IValue output(std::move(view));
  lookup_->remember(output, /*steps=*/{}, /*allows_fast_path=*/true);
  return std::move(output).toTensor();
}

bool FastPath::run_in_full(c10::ArrayRef<c10::IValue> arguments, Outputs& outputs) {
  Call call(plan_, arguments, mode_, /*on_cpu_too=*/true);
  call.device = device_of_call(call);
  if (call.device.is_meta() || stays_real(call)) return false;
  run_fake(call, &*lookup_, outputs);
  return true;
}

}  // namespace fake_tensor::dispatch
