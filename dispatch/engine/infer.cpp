// Works out the results of a call that the cache does not know.
#include <ATen/MemoryOverlap.h>

#include "dispatch/assume/assumptions.h"
#include "dispatch/compat/kernels.h"
#include "dispatch/core/host.h"
#include "dispatch/core/observer.h"
#include "dispatch/device/machine.h"
#include "dispatch/engine/steps.h"
#include "meta_kernels/exclusions.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;
using enum Caller::Calls;

[[noreturn]] void reject_operator(const Plan& plan) {
  const std::string_view reason = meta::exclusion_reason(plan.signature.name);
  if (!reason.empty() && plan.kernel != Kernel::kUser) {
    raise(Failure::kUnsupportedOperator,
          c10::str(plan.name, " cannot run on fake tensors: ", reason,
                   ". Run it on real tensors, under ", suspend_name(), "."));
  }
  const std::string in_python = c10::str("torch.library.register_fake(\"", plan.name, "\")");
  const std::string in_cpp = c10::str("a kernel in TORCH_LIBRARY_IMPL(",
                                      plan.name.substr(0, plan.name.find(':')), ", Meta, m)");
  raise(Failure::kUnsupportedOperator,
        c10::str(plan.name, " has no shape rule, so it cannot run on fake tensors. Give it one: ",
                 spelled(in_cpp.c_str(), in_python.c_str()), "."));
}

void check_overlap(const Call& call) {
  if (!call.plan.writes || call.symbolic) return;
  const meta::Traits& traits = call.plan.traits;
  for (const Operand& written : call.operands) {
    if (!written.written) continue;
    if (!traits.writes_expanded && !traits.changes_metadata) {
      at::assert_no_internal_overlap(*written.tensor);
    }
    if (written.argument->is_list) continue;
    for (const Operand& other : call.operands) {
      if (&other == &written || other.storage != written.storage) continue;
      if (traits.aliasing == meta::Aliasing::kNone ||
          (traits.aliasing == meta::Aliasing::kOnlySelf && other.argument->position != 0)) {
        at::assert_no_overlap(*written.tensor, *other.tensor);
      } else if ((call.plan.pointwise || call.plan.copies) &&
                 traits.values != meta::Values::kConstant) {  // a fill reads its value first
        at::assert_no_partial_overlap(*written.tensor, *other.tensor);
      }
    }
  }
}

// Turns what a kernel returned into a fake tensor on the right device.
at::Tensor as_fake(const at::Tensor& tensor, const Call& call) {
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

void take_results(torch::jit::Stack& results, const Call& call, Outputs& outputs) {
  for (size_t index = 0; index < results.size(); ++index) {
    c10::IValue& result = results[index];
    const int argument = call.plan.returned_arguments[index];
    if (argument != Plan::kAbsent) {
      outputs.push_back(call.arguments[argument]);
    } else if (result.isTensor()) {
      outputs.emplace_back(as_fake(result.toTensor(), call));
    } else if (result.isTensorList()) {
      c10::List<at::Tensor> list;
      for (const auto& item : result.toListRef()) list.push_back(as_fake(item.toTensor(), call));
      outputs.emplace_back(std::move(list));
    } else {
      outputs.push_back(std::move(result));
    }
  }
}

void run_meta_kernel(const Call& call, Outputs& outputs) {
  absl::InlinedVector<std::pair<const at::Tensor*, at::Tensor>, 2> written;
  torch::jit::Stack stack = call.arguments_with([&](const Operand& operand) {
    if (operand.kind == Operand::Kind::kNumber) return *operand.tensor;
    at::Tensor meta_tensor = as_meta(*operand.tensor);
    if (operand.written) written.emplace_back(operand.tensor, meta_tensor);
    return meta_tensor;
  });
  if (call.plan.device != Plan::kAbsent) stack[call.plan.device] = c10::Device(c10::kMeta);
  if (call.plan.pin_memory != Plan::kAbsent) stack[call.plan.pin_memory] = false;
  if (call.plan.generator != Plan::kAbsent) stack[call.plan.generator] = c10::IValue();
  {
    const c10::impl::ExcludeDispatchKeyGuard plain_meta(Key::Fake);
    call.plan.function->callBoxed(call.plan.op, c10::DispatchKeySet(Key::Meta), &stack);
  }
  for (const auto& [tensor, meta_tensor] : written) copy_geometry(meta_tensor, *tensor);
  take_results(stack, call, outputs);
}

void run_composite(const Call& call, Caller::Calls calls, Outputs& outputs) {
  const Caller caller(call.plan, calls);
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  call.plan.function->callBoxed(call.plan.op, backend_of(call.device), &stack);
  take_results(stack, call, outputs);
}

// The kernel gets the fake tensors themselves, so that it sees their devices and may choose
// another.
Inferred run_user_kernel(const Call& call, Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  // Without a fake kernel, this runs the operator's real one, which calls other operators.
  const bool is_fake_kernel =
      call.plan.talks_to_ranks ||
      (call.plan.op.hasKernelForDispatchKey(Key::Meta) && !host().is_triton_op(call.plan.name));
  std::vector<std::pair<FakeStorage*, Contents>> written;
  for (const Operand& operand : call.operands) {
    if (!is_fake_kernel || !operand.written || operand.storage == nullptr) continue;
    written.emplace_back(operand.storage, operand.storage->contents());
  }
  const Caller caller(call.plan, is_fake_kernel ? kOnlyFindShapes : kRunOnTheDevice, call.operands);
  call.plan.op.redispatchBoxed(c10::DispatchKeySet(Key::Meta), &stack);
  take_results(stack, call, outputs);
  // What a fake kernel writes is not what the operator does.
  for (auto& [storage, contents] : written) storage->set_contents(std::move(contents));
  return is_fake_kernel ? Inferred::kDirectly : Inferred::kThroughOtherOperators;
}

// An operator with only a CPU kernel, such as an image encoder, can run where its inputs are known.
bool run_cpu_kernel(const Call& call, Outputs& outputs) {
  const Plan& plan = call.plan;
  if (!call.device.is_cpu() || plan.writes || plan.is_view || call.mode.is_exporting ||
      !plan.op.hasKernelForDispatchKey(Key::CPU)) {
    return false;
  }
  torch::jit::Stack stack = call.arguments.vec();
  if (!run_on_known_values(call, stack)) return false;
  take_results(stack, call, outputs);
  return true;
}

// A collective's kernel only hands its tensors to the process group, whose work we must not skip.
// What a fake group does with them is not what NCCL would.
void run_collective(const Call& call, Outputs& outputs) {
  const Caller caller(call.plan, kOnlyFindShapes);
  torch::jit::Stack stack = call.arguments.vec();
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  call.plan.op.redispatchBoxed(backend_of(call.device), &stack);
  for (const Operand& operand : call.operands) {
    // A group that really delivers the data has taken the pointer.
    if (call.plan.traits.values == meta::Values::kReceived && operand.storage != nullptr &&
        !operand.storage->has_pointer() && !call.mode.computes) {
      operand.storage->set_contents({.unknown = {&call.plan, nullptr, Unknown::Reason::kOpaque}});
    }
  }
  std::move(stack.begin(), stack.end(), std::back_inserter(outputs));
}

meta::Call for_rules(const Call& call, RuleData& data) {
  const Gpu& gpu = call.mode.gpu;
  const meta::Target target{call.device, gpu.capability, gpu.multiprocessors,
                            machine_of(call.mode).threads_per_multiprocessor};
  return {call.plan.signature, call.arguments.data(), target, &data};
}

bool has_user_kernel(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(Key::Meta) ||
         op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional);
}

}  // namespace

Inferred infer(const Call& call, Outputs& outputs) {
  const Plan& plan = call.plan;
  const bool reaches_group = call.mode.reaches_groups && plan.talks_to_ranks &&
                             plan.op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd);
  if (plan.kernel == Kernel::kCollective || reaches_group) {
    run_collective(call, outputs);
    return Inferred::kThroughOtherOperators;
  }
  if (plan.kernel == Kernel::kUser && plan.rule == nullptr) {
    if (has_user_kernel(plan.op)) return run_user_kernel(call, outputs);
    if (!run_cpu_kernel(call, outputs)) reject_operator(plan);
    return Inferred::kThroughOtherOperators;
  }
  if (plan.rule != nullptr || plan.kernel == Kernel::kMeta) check_overlap(call);
  if (plan.rule != nullptr) {
    RuleData data(call);
    meta::Results results = (*plan.rule)(for_rules(call, data));
    if (!results.deferred) {
      apply_specs(results, call, outputs);
      // A resized `out=` may have grown into an input.
      if (plan.traits.aliasing != meta::Aliasing::kAny) check_overlap(call);
      return Inferred::kDirectly;
    }
  }
  if (plan.kernel == Kernel::kNone) reject_operator(plan);
  if (plan.kernel == Kernel::kMeta) {
    run_meta_kernel(call, outputs);
    return Inferred::kDirectly;
  }
  // A view's kernel calls other views, such as as_strided, but only to find the strides.
  run_composite(call, plan.is_view ? kOnlyFindShapes : kRunOnTheDevice, outputs);
  return plan.is_view ? Inferred::kDirectly : Inferred::kThroughOtherOperators;
}

void find_steps(const Call& call, const Outputs& outputs, meta::Steps& steps) {
  const Plan& plan = call.plan;
  const bool on_gpu = call.device.is_cuda() || plan.traits.transfers;
  const bool has_scratch = plan.row != nullptr && plan.row->scratch;
  if ((!has_scratch && plan.check_limits == nullptr) || !on_gpu || call.symbolic) return;
  c10::SmallVector<const meta::Tensor*, 4> results;
  for (const c10::IValue& output : outputs) {
    for (const c10::IValue& item : output.isList() ? output.toListRef() : c10::ArrayRef(output)) {
      if (!item.isTensor()) continue;
      if (item.toTensor().unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return;
      results.push_back(&item.toTensor());
    }
  }
  RuleData data(call);
  const meta::Call arguments = for_rules(call, data);
  if (plan.check_limits != nullptr) plan.check_limits(arguments, *results[0]);
  if (!has_scratch) return;
  meta::Scratch scratch(arguments, results, steps);
  plan.row->scratch(arguments, scratch);
  scratch.finish();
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
