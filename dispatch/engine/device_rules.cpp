// Which device a call runs on, and which mixtures of devices real CUDA accepts.
#include "dispatch/device/virtual_device.h"
#include "dispatch/engine/steps.h"

namespace fake_tensor::dispatch {
namespace {

// Asking one of PyTorch's own fake tensors for its device would call into Python.
c10::Device device_of(const Operand& operand) {
  return operand.kind == Operand::Kind::kMeta ? c10::Device(c10::kMeta) : operand.tensor->device();
}

bool may_stay_where_it_is(const Operand& operand) {
  switch (operand.argument->placement) {
    case Placement::kSameDevice:
      return operand.kind == Operand::Kind::kNumber;
    case Placement::kOrCpuScalar:
      return device_of(operand).is_cpu() && operand.tensor->dim() == 0;
    case Placement::kOrAnyScalar:
      return !device_of(operand).is_meta() && operand.tensor->dim() == 0;
    case Placement::kOrCpu:
      return device_of(operand).is_cpu();
    case Placement::kAnywhere:
      break;
  }
  return true;
}

[[noreturn]] void reject_mixture(const Call& call, const Operand& operand, c10::Device expected) {
  const std::string& argument = operand.name_in(call.plan);
  TORCH_CHECK(argument != "indices" || operand.argument->placement != Placement::kOrCpu,
              "indices should be either on cpu or on the same device as the indexed tensor (",
              expected, ")");
  TORCH_CHECK(!call.plan.pointwise && !call.plan.is_foreach,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              expected, " and ", device_of(operand), "!");
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but got ", argument, " is on ",
              device_of(operand), ", different from other tensors on ", expected,
              " (when checking argument in method ", call.plan.name, ")");
}

void check_each_position(const Call& call) {
  absl::InlinedVector<std::optional<c10::Device>, 16> devices;
  for (const Operand& operand : call.operands) {
    if (!operand.argument->is_list || may_stay_where_it_is(operand)) continue;
    if (devices.size() <= operand.index) devices.resize(operand.index + 1);
    const c10::Device expected = devices[operand.index].value_or(device_of(operand));
    if (expected != device_of(operand)) reject_mixture(call, operand, expected);
    devices[operand.index] = expected;
  }
  // A tensor outside the lists meets every position.
  for (const Operand& operand : call.operands) {
    if (operand.argument->is_list || may_stay_where_it_is(operand)) continue;
    for (const std::optional<c10::Device>& device : devices) {
      if (device && device != device_of(operand)) reject_mixture(call, operand, *device);
    }
  }
}

void check_generator(const Call& call) {
  if (call.plan.generator == Plan::kAbsent) return;
  const c10::IValue& generator = call.arguments[call.plan.generator];
  if (!generator.isGenerator() || !generator.toGenerator().defined()) return;
  const c10::DeviceType found = generator.toGenerator().device().type();
  TORCH_CHECK(found == call.device.type(), "Expected a '", call.device.type(),
              "' device type for generator but found '", found, "'");
}

}  // namespace

c10::Device device_of_call(const Call& call) {
  if (call.plan.device != Plan::kAbsent && call.arguments[call.plan.device].isDevice()) {
    const c10::Device asked = call.arguments[call.plan.device].toDevice();
    return asked.is_cuda() ? resolve_cuda_device(asked.index(), call.mode) : asked.type();
  }
  c10::Device fallback = c10::kCPU;
  for (const Operand& operand : call.operands) {
    if (!may_stay_where_it_is(operand)) return device_of(operand);
    if (fallback.is_cpu()) fallback = device_of(operand);
  }
  return fallback;
}

void check_devices(const Call& call) {
  check_generator(call);
  if (call.plan.is_foreach) return check_each_position(call);
  for (const Operand& operand : call.operands) {
    if (device_of(operand) == call.device) continue;
    const bool is_gpus_scalar =
        operand.argument->placement == Placement::kOrAnyScalar && device_of(operand).is_cuda();
    if (!may_stay_where_it_is(operand) || (is_gpus_scalar && !call.device.is_cuda())) {
      reject_mixture(call, operand, call.device);
    }
  }
}

}  // namespace fake_tensor::dispatch
