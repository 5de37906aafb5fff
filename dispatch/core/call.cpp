#include "dispatch/core/call.h"

#include "dispatch/core/components.h"
#include "dispatch/core/originals.h"

namespace fake_tensor::dispatch {
namespace {

Operand::Kind kind_without_storage(const at::Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return Operand::Kind::kNumber;
  if (has_components(tensor)) {
    return fake_storage_in(tensor) != nullptr ? Operand::Kind::kFake : Operand::Kind::kReal;
  }
  // Inductor's CUDA graphs take the storage from an output that they overwrite. Asking says so.
  if (tensor.key_set().has_all(
          c10::DispatchKeySet({c10::DispatchKey::Fake, c10::DispatchKey::CUDA}))) {
    tensor.storage();
  }
  if (tensor.key_set().has_backend(c10::BackendComponent::MetaBit) ||
      tensor.key_set().has(c10::DispatchKey::Fake)) {
    return Operand::Kind::kMeta;
  }
  const bool dense = tensor.key_set().has(c10::DispatchKey::Dense) && !tensor.is_mkldnn();
  return dense ? Operand::Kind::kReal : Operand::Kind::kForeign;
}

}  // namespace

Call::Call(const Plan& operator_plan, c10::ArrayRef<c10::IValue> values, Mode& its_mode,
           bool on_cpu_too)
    : plan(operator_plan),
      arguments(values.end() - plan.argument_count, plan.argument_count),
      mode(its_mode),
      fakes_cpu(on_cpu_too) {
  const bool writing = plan.training == Plan::kAbsent || arguments[plan.training].toBool();
  const auto add = [&](const c10::IValue& value, const TensorArgument& argument, uint32_t index) {
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const at::Tensor& tensor = value.toTensor();
    FakeStorage* storage = is_fake(tensor) ? fake_storage(tensor) : nullptr;
    if (storage != nullptr) {
      if (tensor.is_meta()) restore_device(tensor, *storage);
      if (storage->original != nullptr) storage->original->note_use(tensor);
    }
    if (dispatch::has_components(tensor)) {
      has_components = true;
      storage = nullptr;
    }
    const Operand::Kind kind =
        storage != nullptr ? Operand::Kind::kFake : kind_without_storage(tensor);
    operands.push_back({&tensor, storage, &argument, index, kind, argument.written && writing});
    kinds |= 1U << static_cast<int>(kind);
    symbolic |= tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  };
  for (const TensorArgument& argument : plan.tensors) {
    const c10::IValue& value = arguments[argument.position];
    if (!value.isList()) {
      add(value, argument, 0);
      continue;
    }
    uint32_t index = 0;
    for (const c10::IValue& item : value.toListRef()) add(item, argument, index++);
  }
}

torch::jit::Stack Call::arguments_with(
    c10::function_ref<at::Tensor(const Operand&)> replace) const {
  torch::jit::Stack stack = arguments.vec();
  for (const Operand& operand : operands) {
    put_operand(stack[operand.argument->position], operand.argument->is_list, operand.index,
                replace(operand));
  }
  return stack;
}

void put_operand(c10::IValue& argument, bool is_list, uint32_t index, at::Tensor tensor) {
  if (!is_list) {
    argument = std::move(tensor);
    return;
  }
  if (argument.use_count() > 1) argument = argument.toList().copy();
  argument.toList().set(index, std::move(tensor));
}

}  // namespace fake_tensor::dispatch
