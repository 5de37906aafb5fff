#include "dispatch/sparse/run.h"

#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/core/observer.h"
#include "dispatch/sparse/rules.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;
using enum ComponentRule::Use;

c10::Layout layout_asked(const Call& call) {
  const int position = call.plan.layout;
  return position == Plan::kAbsent || call.arguments[position].isNone()
             ? c10::kStrided
             : call.arguments[position].toLayout();
}

// The key under which libtorch keeps the CPU's kernel for this call.
Key cpu_key(const Call& call) {
  c10::DispatchKeySet keys(c10::computeDispatchKey(
      call.argument("dtype").isInt() ? call.argument("dtype").toScalarType() : c10::kFloat,
      call.plan.device != Plan::kAbsent ? layout_asked(call) : c10::kStrided,
      c10::Device(c10::kCPU)));
  for (const Operand& operand : call.operands) keys = keys | operand.tensor->key_set();
  if (keys.has(Key::SparseCsr)) return Key::SparseCsrCPU;
  if (keys.has(Key::Sparse)) return Key::SparseCPU;
  return keys.has(Key::Quantized) ? Key::QuantizedCPU : Key::CPU;
}

const ComponentRule* rule_for(const Call& call, Key key) {
  const auto covers = [&](const ComponentRule& rule) {
    return meta::lists(rule.names, call.plan.signature.name);
  };
  const auto find_in = [&](std::span<const ComponentRule> rules) {
    const auto found = std::ranges::find_if(rules, covers);
    return found != rules.end() ? &*found : nullptr;
  };
  const ComponentRule* rule = key == Key::QuantizedCPU ? nullptr : find_in(sparse_rules());
  if (rule != nullptr) return rule;
  return key == Key::QuantizedCPU || key == Key::CPU ? find_in(quantized_rules()) : nullptr;
}

// Such as sin and neg, which apply the dense operator to the values.
bool works_on_values(const Call& call, Key key) {
  const auto is_tensor = [](const Operand& operand) {
    return operand.kind != Operand::Kind::kNumber;
  };
  return call.plan.pointwise && key != Key::QuantizedCPU &&
         std::ranges::count_if(call.operands, is_tensor) == 1;
}

void run_own_kernel(const Call& call, const c10::KernelFunction& kernel, Key key,
                    Outputs& outputs) {
  torch::jit::Stack stack = call.arguments.vec();
  kernel.callBoxed(call.plan.op, c10::DispatchKeySet(key), &stack);
  // A quantized view takes its device from the storage.
  for_each_tensor(stack, [](const at::Tensor& tensor) {
    if (is_fake(tensor)) restore_device(tensor, *fake_storage(tensor));
  });
  std::ranges::move(stack, std::back_inserter(outputs));
}

// Runs the CPU's kernel on real copies. Which elements a result stores does not depend on the
// values, so ones can stand in for unknown values, though not for unknown indices.
class RealRun {
 public:
  RealRun(const Call& call, Effort effort) : call_(call), effort_(effort) {}

  // False, with nothing done, if `problem` says why it cannot.
  bool run(bool needs_values, Outputs& outputs) {
    const torch::jit::Stack inputs = call_.arguments_with([&](const Operand& operand) {
      return operand.kind == Operand::Kind::kNumber ? *operand.tensor : real_copy(*operand.tensor);
    });
    if (!problem.empty() || (unknown_ && needs_values)) return false;
    torch::jit::Stack stack = inputs;
    if (call_.plan.device != Plan::kAbsent) stack[call_.plan.device] = c10::Device(c10::kCPU);
    {
      const ComputingForReal for_real;
      call_.plan.op.callBoxed(stack);
    }
    c10::SmallVector<at::Tensor> made;
    for (const Operand& operand : call_.operands) {
      if (!operand.written) continue;
      const c10::IValue& input = inputs[operand.argument->position];
      write_back(*operand.tensor,
                 (input.isList() ? input.toListRef()[operand.index] : input).toTensor());
      made.append(components_of(*operand.tensor));
    }
    for (size_t index = 0; index < stack.size(); ++index) {
      const int same = call_.plan.returned_arguments[index];
      outputs.push_back(same != Plan::kAbsent ? call_.arguments[same] : fake_result(stack[index]));
    }
    for_each_tensor(outputs, [&](const at::Tensor& tensor) { made.append(components_of(tensor)); });
    c10::SmallVector<const at::Tensor*> addresses;
    for (const at::Tensor& component : made) addresses.push_back(&component);
    notify({call_.plan, call_.operands, addresses, call_.mode, call_.device,
            [&] { return call_.arguments; }});
    return true;
  }

  std::string problem;

 private:
  at::Tensor real_copy(const at::Tensor& tensor) {
    Components components = components_of(tensor);
    for (at::Tensor& component : components) {
      const bool is_small =
          effort_ != Effort::kBounded || component.numel() <= call_.mode.options.known_value_limit;
      if (!is_small) problem = "a tensor has more elements than known_value_limit";
      const Reading reading = problem.empty() ? read(component, effort_) : Reading();
      const bool are_indices =
          !tensor.is_quantized() &&
          (has_components(tensor) ? &component != &components.back()
                                  : !component.is_floating_point() && !component.is_complex());
      if (!reading && are_indices && problem.empty())
        problem = "its indices are unknown: " + reading.problem.cause;
      if (!problem.empty()) return tensor;
      if (!reading)
        unknown_ = is_fake(component) ? fake_storage(component)->contents().unknown : Unknown();
      const ComputingForReal for_real;
      component = reading ? reading.tensor.clone() : at::ones(component.sizes(), component.dtype());
    }
    const ComputingForReal for_real;
    return with_components(tensor, components);
  }

  at::Tensor fake_copy(const at::Tensor& real) const {
    if (!real.defined()) return real;
    if (real.is_mkldnn()) refuse_components(call_, "MKL-DNN tensors are not emulated");
    Components components = components_of(real);
    for (at::Tensor& component : components) {
      const bool is_unknown = unknown_ && (&component == &components.back() || real.is_quantized());
      const Contents contents =
          is_unknown ? Contents{nullptr, 0, *unknown_} : contents_of(component.storage());
      if (!is_unknown) contents.recipe->origin.is_host_data = call_.device.is_cpu();
      component =
          fake_like(component, mirror(component.storage(), contents, call_.device, call_.mode));
    }
    return with_components(real, components);
  }

  c10::IValue fake_result(const c10::IValue& real) const {
    if (real.isTensor()) return fake_copy(real.toTensor());
    if (real.isTensorList())
      return c10::fmap(real.toTensorVector(), [&](const auto& one) { return fake_copy(one); });
    if (unknown_) raise_unknown(call_.plan.name, {{"its argument", unknown_->explain()}});
    return real;
  }

  // The values are written where they are if they fit, so that their views see them.
  void write_back(const at::Tensor& target, const at::Tensor& real) const {
    const Caller hidden(call_.plan, Caller::Calls::kOnlyFindShapes);
    const at::Tensor result = fake_copy(real);
    if (!has_components(target)) {
      target.resize_(result.sizes()).copy_(result);
      return;
    }
    Components components = components_of(result);
    const at::Tensor values = components_of(target).back();
    if (target.is_quantized() && values.sizes() == components.back().sizes())
      components.back() = values.copy_(components.back());
    take_components(target, with_components(result, components));
  }

  const Call& call_;
  Effort effort_;
  std::optional<Unknown> unknown_;
};

bool is_on_host_data(const Call& call) {
  return call.device.is_cpu() && std::ranges::all_of(call.operands, [](const Operand& operand) {
           return is_host_data(*operand.tensor);
         });
}

bool goes_before_real_kernel(const ComponentRule& rule, const Call& call) {
  const auto is_cheap = [](const Operand& operand) { return is_cheap_to_read(*operand.tensor); };
  return rule.use != kUnlessCheap ||
         !(std::ranges::all_of(call.operands, is_cheap) || is_on_host_data(call));
}

}  // namespace

bool needs_components(const Call& call) {
  return call.has_components || call.plan.on_components || layout_asked(call) != c10::kStrided ||
         (call.plan.traits.sparse_on_request && call.argument("sparse").toBool());
}

void refuse_components(const Call& call, std::string_view cause) {
  raise(Failure::kUnsupportedOperator,
        c10::str(call.plan.name, " cannot run on these sparse or quantized tensors: ", cause,
                 ". Use dense tensors, or run it on real ones under ", suspend_name(), "."));
}

at::Tensor take_components(const at::Tensor& target, const at::Tensor& source) {
  target.unsafeGetTensorImpl()->shallow_copy_from(source.getIntrusivePtr());
  return target;
}

at::Tensor move_components(const Call& call) {
  const at::Tensor& self = call.arguments[0].toTensor();
  const c10::IValue& dtype = call.argument("dtype");
  const bool converts = dtype.isInt() && dtype.toScalarType() != self.scalar_type();
  if (!has_components(self) || (converts && self.is_quantized()) ||
      (call.argument("layout").isInt() && layout_asked(call) != self.layout())) {
    return {};
  }
  Components components = components_of(self);
  for (at::Tensor& component : components) {
    const bool is_values = &component == &components.back();
    component = component.to(
        call.device, is_values && converts ? dtype.toScalarType() : component.scalar_type(),
        call.argument("non_blocking").toBool(), /*copy=*/true,
        is_values ? call.argument("memory_format").toOptional<c10::MemoryFormat>() : std::nullopt);
  }
  return with_components(self, components);
}

void run_on_components(const Call& call, Outputs& outputs, void (*check_devices)(const Call&)) {
  const Plan& plan = call.plan;
  if (call.symbolic) refuse_components(call, "their sizes are symbolic");
  if (plan.kernel == Kernel::kUser && !call.device.is_cpu()) {
    refuse_components(call, "only its CPU kernel could run");
  }
  const Key key = cpu_key(call);
  const c10::KernelFunction* own = compat::compiled_kernel(plan.op, key);
  const c10::KernelFunction* composite =
      compat::compiled_kernel(plan.op, Key::CompositeExplicitAutograd);
  const ComponentRule* rule = plan.kernel == Kernel::kUser ? nullptr : rule_for(call, key);
  const c10::impl::IncludeDispatchKeyGuard fake_factories(Key::Fake);
  const c10::OptionalDeviceGuard current(call.device.is_cuda() ? std::optional(call.device)
                                                               : std::nullopt);
  const Caller caller(plan, Caller::Calls::kRunOnTheDevice);
  if (own != nullptr || composite == nullptr) check_devices(call);

  if (rule != nullptr && rule->use == kUnlessKnown &&
      RealRun(call, Effort::kAnyOnce).run(true, outputs))
    return;
  const bool has_rule = rule != nullptr && goes_before_real_kernel(*rule, call);
  if (has_rule && rule->run != nullptr) {
    if (at::Tensor result = rule->run(call); result.defined())
      return outputs.push_back(std::move(result));
  }
  if (own == nullptr && composite != nullptr) return run_own_kernel(call, *composite, key, outputs);
  if (own != nullptr && ((has_rule && rule->run == nullptr) || works_on_values(call, key))) {
    return run_own_kernel(call, *own, key, outputs);
  }
  if (plan.random) refuse_components(call, "it draws random numbers");
  RealRun real(call, is_on_host_data(call) ? Effort::kAny : Effort::kBounded);
  // Where a dense tensor becomes sparse, its values decide what is stored.
  if (real.run(/*needs_values=*/!call.has_components && plan.returns_tensors, outputs)) return;
  if (!plan.returns_tensors && plan.returned_arguments.empty() && !plan.writes) return;  // a check
  refuse_components(call, real.problem.empty() ? "its values are unknown" : real.problem);
}

}  // namespace fake_tensor::dispatch
