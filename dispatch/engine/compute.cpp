// The steps that a call takes under Options::compute_values.
#include <absl/cleanup/cleanup.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/device/machine.h"
#include "dispatch/device/virtual_device.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/computation.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;

// Null outside the kernels that `try_kernel` runs. Otherwise, whether that one asked for a pointer.
thread_local bool* asked_for_pointer = nullptr;

// False if the kernel hands its tensors' addresses to native code, which would need a GPU.
bool try_kernel(const Call& call, Key key, Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  const Caller caller(call.plan, Caller::Calls::kRunOnTheDevice, call.operands);
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  bool asked = false;
  const absl::Cleanup put_back = [outer = std::exchange(asked_for_pointer, &asked)] {
    asked_for_pointer = outer;
  };
  try {
    call.plan.op.callBoxedForDispatchKey(key, stack);
  } catch (const std::exception& error) {
    if (!asked) throw;
    host().take_error(error);
    return false;
  }
  std::ranges::move(stack, std::back_inserter(outputs));
  return true;
}

void run_kernel_of_cpu(const Call& call, Outputs& outputs) {
  check_not_capturing(call.plan.name + " runs as its CPU kernel");
  torch::jit::Stack stack =
      call.arguments_with([](const Operand& operand) { return on_host(*operand.tensor); });
  if (call.plan.device != Plan::kAbsent) stack[call.plan.device] = c10::Device(c10::kCPU);
  try {
    const ComputingForReal for_real;
    call.plan.op.callBoxed(stack);
  } catch (const std::exception& error) {
    // The words of PyTorch's macros for dtypes. Nothing tells which dtypes the CUDA kernel has.
    const std::string_view message = error.what();
    const size_t start = message.find("not implemented for '");
    if (start == std::string_view::npos) throw;
    raise(Failure::kUnsupportedOperator,
          c10::str(call.plan.name, " cannot be computed without a GPU, since its CPU kernel is ",
                   message.substr(start, message.find('\n', start) - start),
                   ". Run this test in another dtype, or on a real GPU."));
  }
  const auto moved = [&](const at::Tensor& real) {
    return real.defined() ? on_device(real, call.device, call.mode) : real;
  };
  for (size_t index = 0; index < stack.size(); ++index) {
    c10::IValue& result = stack[index];
    if (const int same = call.plan.returned_arguments[index]; same != Plan::kAbsent) {
      result = call.arguments[same];
    } else if (result.isTensor()) {
      result = moved(result.toTensor());
    } else if (result.isTensorList()) {
      result = c10::fmap(result.toTensorVector(), moved);
    }
    outputs.push_back(std::move(result));
  }
}

// Tests fill a GPU with a tensor that they never read, in order to run out of memory.
bool can_wait(const Call& call, const FreshTensors& fresh) {
  constexpr size_t kLargeBytes = size_t{1} << 30;
  return call.operands.empty() && call.plan.random && fresh[0].tensor->nbytes() > kLargeBytes;
}

}  // namespace

void compute_values(const Call& call, const FreshTensors& fresh) {
  const Plan& plan = call.plan;
  if (plan.traits.values == meta::Values::kNotRun) return;
  if (plan.traits.values == meta::Values::kUninitialized || plan.traits.changes_metadata) {
    for (const Fresh& one : fresh)
      own_memory(*fake_storage(*one.tensor), one.tensor->scalar_type());
    for (const Operand& operand : call.operands) {
      if (operand.written && operand.storage != nullptr) on_host(*operand.tensor);
    }
    return;
  }
  CudaGraph* graph = CudaGraph::being_captured();
  if (graph == nullptr && can_wait(call, fresh)) return follow_values(call, fresh);
  at::Generator generator;
  if (plan.draws_random_numbers(call.arguments)) {
    generator = machine_of(call.mode).generator_for(call.argument("generator"), call.device);
  }
  if (graph == nullptr) return compute(call, fresh, generator);
  graph->add([run = computation_of(call, fresh, generator), generator] {
    run();
    if (generator.defined()) advance_virtual_generator(generator);
  });
}

void make_cpu_results_real(Outputs& outputs) {
  for (c10::IValue& output : outputs) {
    if (!output.isTensor() || !is_fake(output.toTensor()) || !output.toTensor().is_cpu()) continue;
    const bool pinned = fake_storage(output.toTensor())->pinned;
    output = on_host(output.toTensor());
    if (pinned)
      output.toTensor().storage().unsafeGetStorageImpl()->set_allocator(pinned_allocator());
  }
}

// A test must run the code that it would run on a GPU, so the CPU's kernel comes last.
void run_real_kernel(const Call& call, Outputs& outputs) {
  const c10::OperatorHandle& op = call.plan.op;
  const bool has_cuda_kernel = op.hasKernelForDispatchKey(Key::CUDA);
  if (has_cuda_kernel && !compat::is_native_kernel(op, Key::CUDA) &&
      try_kernel(call, Key::CUDA, outputs)) {
    return;
  }
  for (const Key key :
       {Key::CompositeExplicitAutograd, Key::CompositeExplicitAutogradNonFunctional}) {
    if (op.hasKernelForDispatchKey(key) && try_kernel(call, key, outputs)) return;
  }
  // A library that was built with no CUDA has only its CPU kernels.
  if (compat::is_native_kernel(op, Key::CPU) ||
      (has_cuda_kernel && op.hasKernelForDispatchKey(Key::CPU))) {
    return run_kernel_of_cpu(call, outputs);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(has_cuda_kernel || !op.hasKernelForDispatchKey(Key::CPU),
                              "Could not run '", call.plan.name,
                              "' with arguments from the 'CUDA' backend.");
  raise(Failure::kUnsupportedOperator,
        c10::str(call.plan.name,
                 " cannot be computed without a GPU, since its kernel is native code for CUDA. "
                 "Register a CPU kernel for it, or run this test on a real GPU."));
}

bool may_give_pointer() {
  if (asked_for_pointer != nullptr) *asked_for_pointer = true;
  return asked_for_pointer == nullptr;
}

}  // namespace fake_tensor::dispatch
