#include "dispatch/interposer.h"

#include <pthread.h>
#include <torch/library.h>

#if __has_include(<ATen/FakeTensor.h>)
#include <ATen/FakeTensor.h>
#endif

#include "dispatch/autograd.h"
#include "dispatch/device_rules.h"
#include "dispatch/infer.h"
#include "dispatch/machine/device_stubs.h"
#include "dispatch/machine/virtual_device.h"
#include "dispatch/real_data.h"
#include "dispatch/run_fake.h"
#include "dispatch/shortcut_kernels.h"
#include "dispatch/special.h"
#include "dispatch/view_kernels.h"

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
bool runs_on_meta(const Invocation& call, c10::DispatchKeySet keys) {
  if (call.plan.special == Special::kSet && sets_fake_storage(call)) return false;
  return call.device.is_meta() || (keys.has_backend(c10::BackendComponent::MetaBit) &&
                                   c10::impl::tls_is_dispatch_key_included(Key::Meta));
}

void run_on_meta(const Invocation& call, c10::DispatchKeySet keys, Stack& stack) {
  if (!call.has(Kind::kFake)) return pass_down(call.plan.op, keys, stack);
  if (call.device.is_meta()) check_devices(call);
  Stack twins = call.arguments_with([](const Operand& operand) {
    return operand.kind == Kind::kFake ? meta_twin(*operand.tensor) : *operand.tensor;
  });
  pass_down(call.plan.op, keys | c10::DispatchKeySet(Key::Meta), twins);
  torch::jit::drop(stack, call.arguments.size());
  std::move(twins.begin(), twins.end(), std::back_inserter(stack));
}

// A DataLoader's worker pads and collates a data set that was made in the mode.
std::atomic<bool> is_forked_child = false;

void after_fork() {
  is_forked_child = true;
  leave_all_modes();
}

void run_boxed(const Invocation& call, Stack& stack) {
  Outputs outputs;
  run_fake(call, nullptr, outputs);
  torch::jit::drop(stack, call.arguments.size());
  for (c10::IValue& output : outputs) stack.push_back(std::move(output));
}

void on_fake_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Plan& plan = plan_for(op);
  if (decompose(plan, *stack)) return;
  Invocation call(plan, *stack, active());
  call.device = device_of_call(call);
  if (runs_on_meta(call, keys)) return run_on_meta(call, keys, *stack);
  if (is_forked_child && !call.in_mode && write_known_values(call, *stack)) return;
  if (!stays_real(call)) return run_boxed(call, *stack);
  if (plan.is_view) protect_real_data(call);
  pass_down(op, keys, *stack);
}

std::shared_ptr<Mode> mode_of_arguments(const c10::OperatorHandle& op, const Stack& stack) {
  std::shared_ptr<Mode> mode;
  for_each_tensor(torch::jit::last(stack, op.schema().arguments().size()),
                  [&](const at::Tensor& tensor) {
                    if (mode == nullptr && is_fake(tensor)) mode = fake_storage(tensor)->mode();
                  });
  return mode;
}

// Wrappers, such as functionalization's, copy our keys without being fake themselves.
void on_borrow_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  std::optional<Scope> scope;
  if (current_mode() == nullptr) {
    if (auto mode = mode_of_arguments(op, *stack)) {
      scope.emplace(Scope::Kind::kBorrowed, std::move(mode));
    }
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kBorrowKey),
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

// Registrations last as long as the process, since fake tensors may.
torch::Library& new_library(const char* name_space, Key key) {
  static auto* const libraries = new std::list<torch::Library>();
  return libraries->emplace_back(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

void register_kernels() {
  // From torch 2.16, libtorch_python owns the key and hands over the calls that are not its own.
  if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(Key::Fake)) {
#if __has_include(<ATen/FakeTensor.h>)
    at::impl::setModelessFakeFallback(&on_fake_key);
#else
    TORCH_CHECK(false, "FakeTensorMode: another library has taken the Fake dispatch key");
#endif
  } else {
    new_library("_", Key::Fake).fallback(torch::CppFunction::makeFromBoxedFunction<&on_fake_key>());
  }
  install_shortcut_kernels(new_library("aten", Key::Fake));
  install_view_kernels(new_library("aten", Key::Fake));
  new_library("_", kBorrowKey)
      .fallback(torch::CppFunction::makeFromBoxedFunction<&on_borrow_key>());
  new_library("aten", Key::BackendSelect).impl("_local_scalar_dense", TORCH_FN(read_scalar));
}

std::atomic<bool> installed = false;

}  // namespace

void install() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_kernels();
    install_cuda_hooks();
    install_device_stubs();
    install_engine();
    pthread_atfork(nullptr, nullptr, &after_fork);
    installed = true;
  });
  install_device_guard();
}

bool is_installed() { return installed; }

}  // namespace fake_tensor::dispatch
