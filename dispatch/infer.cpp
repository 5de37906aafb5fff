#include "dispatch/infer.h"

#include <ATen/MemoryOverlap.h>

#include "dispatch/apply_specs.h"
#include "dispatch/exclusions.h"
#include "dispatch/host.h"
#include "dispatch/values/questions.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;

constexpr std::string_view kUpdateCopyOfSelf =
    "index_copy index_add index_reduce scatter scatter_add scatter_reduce";

[[noreturn]] void reject_operator(const Plan& plan) {
  const std::string_view reason = exclusion_reason(plan);
  if (!reason.empty() && plan.kernel != Kernel::kUser) {
    raise(Failure::kUnsupportedOperator,
          c10::str(plan.name, " cannot run on fake tensors: ", reason,
                   ". Run it on real tensors, under fake_tensor::Suspend or "
                   "fake_tensor.suspended()."));
  }
  raise(Failure::kUnsupportedOperator,
        c10::str(plan.name, " has no shape rule, so it cannot run on fake tensors. Give it one: ",
                 "torch.library.register_fake(\"", plan.name, "\") in Python, or a kernel in ",
                 "TORCH_LIBRARY_IMPL(", plan.name.substr(0, plan.name.find(':')),
                 ", Meta, m) in C++."));
}

void check_overlap(const Invocation& call) {
  if (!call.plan.writes || call.symbolic) return;
  for (const Operand& written : call.operands) {
    if (!written.written) continue;
    if (!call.plan.may_write_overlapping) at::assert_no_internal_overlap(*written.tensor);
    if (written.argument->is_list) continue;
    for (const Operand& other : call.operands) {
      if (&other == &written || other.storage != written.storage) continue;
      // The operators that copy `self` and then write to the copy may be given it as `out`.
      const bool copied = other.argument->position == 0 && call.plan.is_one_of(kUpdateCopyOfSelf);
      if (call.plan.rejects_aliased_input && !copied) {
        at::assert_no_overlap(*written.tensor, *other.tensor);
      } else if (call.plan.pointwise || call.plan.copies) {
        at::assert_no_partial_overlap(*written.tensor, *other.tensor);
      }
    }
  }
}

// Turns what a kernel returned into a fake tensor on the right device.
at::Tensor adopt(const at::Tensor& tensor, const Invocation& call) {
  if (!tensor.defined()) return tensor;
  if (is_fake(tensor)) {
    restore_device(tensor, *fake_storage(tensor));
    return tensor;
  }
  if (!tensor.is_meta()) return tensor;
  if (tensor.layout() != c10::kStrided) reject_operator(call.plan);
  if (const FakeStorage* storage = fake_storage(tensor)) {
    for (const Operand& operand : call.operands) {
      if (operand.storage != storage) continue;
      at::Tensor view = fake_view_of(*operand.tensor, tensor.dtype(), tensor.key_set() & kViewBits);
      copy_geometry(tensor, view);
      return view;
    }
  }
  return fake_like(tensor, new_fake_storage(tensor.storage().sym_nbytes(), call.device, call.mode));
}

void adopt_all(torch::jit::Stack& results, const Invocation& call, Outputs& outputs) {
  for (size_t index = 0; index < results.size(); ++index) {
    c10::IValue& result = results[index];
    const int argument = call.plan.returned_arguments[index];
    if (argument != Plan::kAbsent) {
      outputs.push_back(call.arguments[argument]);
    } else if (result.isTensor()) {
      outputs.emplace_back(adopt(result.toTensor(), call));
    } else if (result.isTensorList()) {
      c10::List<at::Tensor> list;
      for (const auto& item : result.toListRef()) list.push_back(adopt(item.toTensor(), call));
      outputs.emplace_back(std::move(list));
    } else {
      outputs.push_back(std::move(result));
    }
  }
}

void run_on_meta_twins(const Invocation& call, Outputs& outputs) {
  absl::InlinedVector<std::pair<const at::Tensor*, at::Tensor>, 2> written;
  torch::jit::Stack stack = call.arguments_with([&](const Operand& operand) {
    if (operand.kind == Operand::Kind::kNumber) return *operand.tensor;
    at::Tensor twin = meta_twin(*operand.tensor);
    if (operand.written) written.emplace_back(operand.tensor, twin);
    return twin;
  });
  if (call.plan.device != Plan::kAbsent) stack[call.plan.device] = c10::Device(c10::kMeta);
  if (call.plan.pin_memory != Plan::kAbsent) stack[call.plan.pin_memory] = false;
  if (call.plan.generator != Plan::kAbsent) stack[call.plan.generator] = c10::IValue();
  {
    const c10::impl::ExcludeDispatchKeyGuard plain_meta(Key::Fake);
    call.plan.function->callBoxed(call.plan.op, c10::DispatchKeySet(Key::Meta), &stack);
  }
  for (const auto& [tensor, twin] : written) copy_geometry(twin, *tensor);
  adopt_all(stack, call, outputs);
}

void run_composite(const Invocation& call, Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  call.plan.function->callBoxed(call.plan.op, backend_of(call.device), &stack);
  adopt_all(stack, call, outputs);
}

// The kernel gets the fake tensors themselves, so that it sees their devices and may choose
// another.
void run_user_kernel(const Invocation& call, Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  const AskingOnBehalfOf asking(call);
  call.plan.op.redispatchBoxed(c10::DispatchKeySet(Key::Meta), &stack);
  adopt_all(stack, call, outputs);
}

// A collective's kernel only hands its tensors to the process group, whose work we must not skip.
void run_collective(const Invocation& call, Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  call.plan.op.redispatchBoxed(backend_of(call.device), &stack);
  std::move(stack.begin(), stack.end(), std::back_inserter(outputs));
}

bool has_user_kernel(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(Key::Meta) ||
         op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional);
}

}  // namespace

Inferred infer(const Invocation& call, Outputs& outputs) {
  const Plan& plan = call.plan;
  if (plan.kernel == Kernel::kUser) {
    if (plan.name.starts_with("c10d::")) {
      run_collective(call, outputs);
      return Inferred::kThroughOtherOperators;
    }
    if (!has_user_kernel(plan.op)) reject_operator(plan);
    run_user_kernel(call, outputs);
    return Inferred::kDirectly;
  }
  if (plan.rule != nullptr || plan.kernel == Kernel::kMeta) check_overlap(call);
  if (plan.rule != nullptr) {
    Questions questions(call);
    const meta::Target target{call.device, call.mode.gpu.capability};
    meta::Results results =
        (*plan.rule)({plan.signature, call.arguments.data(), target, questions});
    if (!results.deferred) {
      apply_specs(results, call, outputs);
      // A resized `out=` may have grown into an input.
      if (plan.rejects_aliased_input) check_overlap(call);
      return Inferred::kDirectly;
    }
  }
  if (plan.kernel == Kernel::kNone) reject_operator(plan);
  if (plan.kernel == Kernel::kMeta) {
    run_on_meta_twins(call, outputs);
    return Inferred::kDirectly;
  }
  run_composite(call, outputs);
  return Inferred::kThroughOtherOperators;
}

bool decompose(const Plan& plan, torch::jit::Stack& stack) {
  if (plan.kernel == Kernel::kDecomposition && plan.rule == nullptr) {
    plan.function->callBoxed(plan.op, c10::DispatchKeySet(Key::CPU), &stack);
    return true;
  }
  if (plan.kernel != Kernel::kUser || has_user_kernel(plan.op) ||
      !plan.op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd)) {
    return false;
  }
  plan.op.redispatchBoxed(c10::DispatchKeySet(Key::Meta), &stack);
  return true;
}

}  // namespace fake_tensor::dispatch
