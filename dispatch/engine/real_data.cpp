// Keeps real tensors from harm.
#include "dispatch/compat/autograd.h"
#include "dispatch/core/host.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

std::string describe(const at::Tensor& tensor) {
  return c10::str("size ", tensor.sym_sizes(), ", ", tensor.scalar_type(), ", ", tensor.device());
}

std::string describe(const Call& call, const Operand& operand) {
  return c10::str("`", operand.name_in(call.plan), "` (", describe(*operand.tensor), ")");
}

[[noreturn]] void reject_write(const Call& call, const Operand& operand) {
  raise(Failure::kRealTensor,
        c10::str(
            call.plan.name, " would write to the real tensor ", describe(call, operand),
            call.fakes_cpu
                ? std::string(
                      " inside a FakeTensorMode, which computes nothing. Move the module or the "
                      "tensor to a device first (.to(\"cuda\")), or copy it inside the mode. To "
                      "write for real, suspend the mode.")
                : c10::str(" from a fake tensor. Write ", materialize_name(), " to it instead.")));
}

}  // namespace

// Autograd stores a gradient without an operator that we could refuse, so look at who is calling.
void protect_real_gradient() {
  const at::Tensor* leaf = compat::leaf_being_accumulated();
  if (leaf == nullptr || is_fake(*leaf) || leaf->key_set().has(c10::DispatchKey::Python)) return;
  raise(Failure::kRealTensor,
        c10::str(
            "backward would accumulate a fake gradient on a real parameter (", describe(*leaf),
            "). Move the module to a device first (.to(\"cuda\")), or copy it inside the mode."));
}

void protect_real_data(const Call& call) {
  const Plan& plan = call.plan;
  if (plan.traits.stores_gradients && (call.fakes_cpu || call.has(Operand::Kind::kFake))) {
    protect_real_gradient();
  }
  if (!call.has(Operand::Kind::kReal)) return;
  const bool refuse_inputs =
      call.fakes_cpu && !call.mode.options.allow_non_fake_inputs && !plan.traits.takes_real_source;
  for (const Operand& operand : call.operands) {
    if (operand.kind != Operand::Kind::kReal) continue;
    if (operand.written) reject_write(call, operand);
    if (!refuse_inputs) continue;
    raise(Failure::kRealTensor,
          c10::str(plan.name, " got the real tensor ", describe(call, operand),
                   ", and allow_non_fake_inputs is false. Move it first (.to(\"cuda\")), or "
                   "allow non-fake inputs."));
  }
}

bool run_on_known_values(const Call& call, torch::jit::Stack& stack) {
  bool known = true;
  torch::jit::Stack real = call.arguments_with([&](const Operand& operand) {
    at::Tensor values =
        known && operand.tensor->is_cpu() ? read(*operand.tensor).tensor : at::Tensor();
    known = values.defined();
    return values;
  });
  if (!known) return false;
  const ComputingForReal for_real;
  call.plan.op.callBoxed(real);
  torch::jit::drop(stack, call.arguments.size());
  std::ranges::move(real, std::back_inserter(stack));
  return true;
}

bool write_known_values(const Call& call, torch::jit::Stack& stack) {
  const auto fits = [](const Operand& operand) {
    return !operand.written || operand.kind == Operand::Kind::kReal;
  };
  return call.plan.writes && !call.plan.traits.changes_metadata && call.has(Operand::Kind::kFake) &&
         std::ranges::all_of(call.operands, fits) && run_on_known_values(call, stack);
}

}  // namespace fake_tensor::dispatch
