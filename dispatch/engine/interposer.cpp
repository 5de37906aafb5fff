// Puts the mode between PyTorch's dispatcher and the devices.
#include <pthread.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/core/components.h"
#include "dispatch/engine/steps.h"
#include "dispatch/report/reports.h"
#include "dispatch/sparse/run.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;
using Kind = Operand::Kind;
using torch::jit::Stack;

void pass_down(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard not_faking(Key::Fake);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::Fake),
                     &stack);
}

// PyTorch's own fake mode computes on the meta device, whatever device a call names.
bool runs_on_meta(const Call& call, c10::DispatchKeySet keys) {
  if (call.plan.traits.special == Special::kSet && sets_fake_storage(call)) return false;
  return call.device.is_meta() || (keys.has_backend(c10::BackendComponent::MetaBit) &&
                                   c10::impl::tls_is_dispatch_key_included(Key::Meta));
}

void run_on_meta(const Call& call, c10::DispatchKeySet keys, Stack& stack) {
  if (!call.has(Kind::kFake)) return pass_down(call.plan.op, keys, stack);
  if (call.has_components) refuse_components(call, "the meta device is not emulated for them");
  if (call.device.is_meta()) check_devices(call);
  Stack on_meta = call.arguments_with([](const Operand& operand) {
    return operand.kind == Kind::kFake ? as_meta(*operand.tensor) : *operand.tensor;
  });
  pass_down(call.plan.op, keys | c10::DispatchKeySet(Key::Meta), on_meta);
  torch::jit::drop(stack, call.arguments.size());
  std::move(on_meta.begin(), on_meta.end(), std::back_inserter(stack));
}

void run_boxed(const Call& call, Stack& stack) {
  Outputs outputs;
  run_fake(call, nullptr, outputs);
  torch::jit::drop(stack, call.arguments.size());
  for (c10::IValue& output : outputs) stack.push_back(std::move(output));
}

void check_host_races(const Call& call) {
  Races& races = machine_of(call.mode).races;
  if (!races.has_host_memory_in_use() || call.plan.is_view || call.plan.traits.changes_metadata ||
      call.plan.traits.values == meta::Values::kUninitialized) {
    return;
  }
  for (const Operand& operand : call.operands) {
    if (operand.argument->read || operand.written) {
      races.check(*operand.tensor, std::nullopt, operand.written, call.plan.name);
    }
  }
}

void on_fake_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  if (compat::is_for_python_first(keys)) {
    return op.redispatchBoxed(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::Fake), stack);
  }
  const Plan& plan = plan_for(op);
  if (decompose(plan, *stack)) return;
  const Active scope = active();
  Call call(plan, *stack, scope.mode != nullptr ? *scope.mode : *default_mode(), scope.fakes_cpu);
  call.device = device_of_call(call);
  if (runs_on_meta(call, keys)) return run_on_meta(call, keys, *stack);
  // A DataLoader's worker pads and collates a data set that was made in the mode.
  if (fork_depth > 1 && !call.fakes_cpu && !call.mode.computes && write_known_values(call, *stack))
    return;
  if (!stays_real(call)) return run_boxed(call, *stack);
  if (plan.is_view && !call.mode.computes) protect_real_data(call);
  check_host_races(call);
  pass_down(op, keys, *stack);
}

std::shared_ptr<Mode> mode_of_arguments(const c10::OperatorHandle& op, const Stack& stack) {
  std::shared_ptr<Mode> mode;
  for_each_tensor(
      torch::jit::last(stack, op.schema().arguments().size()), [&](const at::Tensor& tensor) {
        const FakeStorage* storage = mode == nullptr ? fake_storage_in(tensor) : nullptr;
        if (storage != nullptr) mode = storage->mode();
      });
  return mode;
}

// Wrappers, such as functionalization's, copy our keys without being fake themselves.
void on_resume_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  std::optional<Scope> scope;
  if (current_mode() == nullptr) {
    if (auto mode = mode_of_arguments(op, *stack)) {
      scope.emplace(Scope::Kind::kResumed, std::move(mode));
    }
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kResumeKey),
                     stack);
}

// torch.tensor([a, b]) reads its elements with both of our keys switched off.
c10::Scalar read_scalar(c10::DispatchKeySet keys, const at::Tensor& self) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("aten::_local_scalar_dense", "")
                             .typed<c10::Scalar(const at::Tensor&)>();
  if (!is_fake(self)) {
    return op.redispatch(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::BackendSelect), self);
  }
  Stack stack{self};
  on_fake_key(op, keys, &stack);
  return stack.back().toScalar();
}

void register_kernels() {
  using torch::CppFunction;
  compat::serve_fake_key(&on_fake_key, CppFunction::makeFromBoxedFunction<&on_fake_key>());
  compat::new_library("_", kResumeKey)
      .fallback(CppFunction::makeFromBoxedFunction<&on_resume_key>());
  compat::new_library("aten", Key::BackendSelect)
      .impl("_local_scalar_dense", TORCH_FN(read_scalar));
  pthread_atfork(nullptr, nullptr, &leave_all_modes);
}

const BeforeMode kInstallInterposer(&install_interposer);

}  // namespace

void install_interposer() {
  static std::once_flag once;
  std::call_once(once, &register_kernels);
}

}  // namespace fake_tensor::dispatch
