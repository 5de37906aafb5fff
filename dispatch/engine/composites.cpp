// A few of libtorch's composite operators, which run above our key, cannot take fake tensors as
// they are: they read an argument through a pointer, or go wrong on their path for subclasses. Each
// gets a wrapper, which passes calls without a fake tensor on unchanged.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_has_compatible_shallow_copy_type_native.h>
#include <ATen/ops/_use_cudnn_ctc_loss.h>
#include <ATen/ops/ctc_loss_native.h>
#include <ATen/ops/linalg_matrix_rank_native.h>
#include <ATen/ops/max_pool1d_native.h>
#include <ATen/ops/max_pool1d_with_indices.h>
#include <ATen/ops/one_hot_native.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/core/host.h"
#include "dispatch/core/originals.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using Key = c10::DispatchKey;
using torch::jit::Stack;

Tensor real_values(std::string_view op, std::string_view argument, const Tensor& tensor) {
  const Reading reading = read(tensor);
  if (!reading) {
    raise_unknown(op, {{c10::str("'", argument, "'"), reading.problem}},
                  "The operator reads them to find its sizes.");
  }
  const ComputingForReal for_real;
  return reading.tensor.contiguous();
}

// For the operators that take the address of a vector of integers on the CPU.
void with_real_vector(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Plan& plan = plan_for(op);
  for (size_t position = 0; position < plan.argument_count; ++position) {
    const std::string& name = plan.signature.arguments[position];
    if (name != "batch_sizes" && name != "tensor_indices_or_sections" && name != "shape") continue;
    c10::IValue& argument = torch::jit::peek(*stack, position, plan.argument_count);
    const Tensor& vector = argument.toTensor();
    if (is_fake(vector) && vector.is_cpu() && vector.dim() == 1) {
      argument = real_values(plan.name, name, vector);
    }
  }
  plan.function->callBoxed(op, keys, stack);
}

// The Sobol engine fills new tensors through their pointers, so it runs for real and its results
// are copied.
void draw_sobol(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Plan& plan = plan_for(op);
  if (!active().fakes_cpu) return plan.function->callBoxed(op, keys, stack);
  for (const TensorArgument& state : plan.tensors) {
    c10::IValue& argument = torch::jit::peek(*stack, state.position, plan.argument_count);
    argument =
        real_values(plan.name, plan.signature.arguments[state.position], argument.toTensor());
  }
  {
    const ComputingForReal for_real;
    plan.function->callBoxed(op, keys, stack);
  }
  for (auto result = stack->end() - 2; result != stack->end(); ++result)
    *result = result->toTensor().clone();
}

// On its first call, the kernel gives an observer's empty statistics an element for each channel.
void observe(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Plan& plan = plan_for(op);
  const auto argument = [&](std::string_view name) -> const c10::IValue& {
    return plan.argument(torch::jit::last(*stack, plan.argument_count), name);
  };
  const Tensor lowest = argument("running_min").toTensor();
  if (is_fake(lowest) && lowest.sym_numel() == 0 && argument("per_row_fake_quant").toBool()) {
    const int64_t channels = argument("self").toTensor().size(argument("ch_axis").toInt());
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    lowest.resize_(channels).fill_(kInfinity);
    argument("running_max").toTensor().resize_(channels).fill_(-kInfinity);
    argument("scale").toTensor().resize_(channels).fill_(1);
    argument("zero_point").toTensor().resize_(channels).zero_();
  }
  plan.function->callBoxed(op, keys, stack);
}

// On the CPU, libtorch reads the labels only to check their range.
Tensor one_hot(const Tensor& labels, int64_t classes) {
  const bool checks = labels.is_cpu() && labels.scalar_type() == at::kLong && classes > 0;
  if (!checks || !is_fake(labels) || read(labels)) return at::native::one_hot(labels, classes);
  std::vector<c10::SymInt> sizes = labels.sym_sizes().vec();
  sizes.emplace_back(classes);
  return labels.new_zeros_symint(sizes).scatter_(-1, labels.unsqueeze(-1), 1);
}

// Where no gradient is needed, libtorch calls a CPU kernel directly, unless it sees a subclass.
Tensor max_pool1d(const Tensor& self, at::IntArrayRef kernel, at::IntArrayRef stride,
                  at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  if (self.is_cpu() && (is_fake(self) || active().fakes_cpu)) {
    return std::get<0>(
        at::max_pool1d_with_indices(self, kernel, stride, padding, dilation, ceil_mode));
  }
  return at::native::max_pool1d(self, kernel, stride, padding, dilation, ceil_mode);
}

std::vector<int64_t> listed_lengths(std::string_view argument, const Tensor& lengths) {
  const Tensor values = real_values("aten::ctc_loss", argument, lengths.to(at::kCPU, at::kLong));
  return {values.const_data_ptr<int64_t>(), values.const_data_ptr<int64_t>() + values.numel()};
}

// libtorch turns the lengths into lists through a pointer, unless cuDNN takes them. For a subclass
// it leaves them as they are, and then fails where they are on another device than the loss.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, int64_t reduction,
                bool zero_infinity) {
  const auto loss_with = [&](const auto& inputs, const auto& labels) {
    return at::native::ctc_loss(log_probs, targets, inputs, labels, blank, reduction,
                                zero_infinity);
  };
  const auto is_integral = [](const Tensor& t) { return isIntegralType(t.scalar_type(), false); };
  const bool any_fake = is_fake(log_probs) || is_fake(input_lengths) || is_fake(target_lengths);
  if (!any_fake || !is_integral(input_lengths) || !is_integral(target_lengths) ||
      (log_probs.is_cuda() &&
       at::_use_cudnn_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank))) {
    return loss_with(input_lengths, target_lengths);
  }
  if (at::isTensorSubclassLike(log_probs) && !(read(input_lengths) && read(target_lengths))) {
    return loss_with(input_lengths, target_lengths.to(log_probs.device()));
  }
  return loss_with(listed_lengths("input_lengths", input_lengths),
                   listed_lengths("target_lengths", target_lengths));
}

// For a subclass, libtorch points `out` at a new tensor and leaves the caller's alone.
template <typename Tolerance>
Tensor& matrix_rank_out(const Tensor& input, Tolerance atol, Tolerance rtol, bool hermitian,
                        Tensor& out) {
  const Tensor supplied = out;
  at::native::linalg_matrix_rank_out(input, atol, rtol, hermitian, out);
  if (out.is_same(supplied) || !is_fake(out)) return out;
  const Tensor rank = std::exchange(out, supplied);
  at::native::resize_output_symint(out, rank.sym_sizes());
  return out.copy_(rank);
}

// Tensor::set_data is no operator, but it asks this one first.
bool has_compatible_shallow_copy_type(const Tensor& self, const Tensor& from) {
  const bool compatible = at::native::_has_compatible_shallow_copy_type(self, from);
  if (compatible) before_set_data(self, from);
  return compatible;
}

// The TorchScript tracer passes over `convolution`, and records the call that its kernel makes. Our
// rule makes none, so the trace would take the result for a constant.
void trace_convolution(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  if (current_mode() != nullptr) return plan_for(op).function->callBoxed(op, keys, stack);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::Tracer),
                     stack);
}

// In inference mode a call comes to the Fake key first, whose fallback would skip the wrapper.
class FromFakeKey : public c10::OperatorKernel {
 public:
  explicit FromFakeKey(const c10::OperatorHandle& op)
      : fallback_(op.getComputedKernelForDispatchKey(Key::Fake)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    bool any_fake = false;
    for_each_tensor(torch::jit::last(*stack, op.schema().arguments().size()),
                    [&](const Tensor& tensor) { any_fake = any_fake || is_fake(tensor); });
    if (any_fake) return op.callBoxedForDispatchKey(Key::CompositeImplicitAutograd, *stack);
    fallback_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction fallback_;
};

// The wrapper takes the composite's own key. One on an autograd key would hide the decompositions
// that PyTorch's tracers have for the operator.
void wrap(const char* name, torch::CppFunction wrapper) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchema(torch::jit::parseName(c10::str("aten::", name)))
                      .value();
  compat::new_library("aten", Key::Fake)
      .impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<FromFakeKey>(op)));
  compat::new_library("aten", Key::CompositeImplicitAutograd).impl(name, std::move(wrapper));
}

struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void install_composites() {
  install_interposer();
  // The dispatcher warns once of a covered kernel. Leave that once to the user's own.
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard handler(&ignore);
  const c10::WarningUtils::WarnAlways not_counted;

  using torch::CppFunction;
  for (const char* name : {"tensor_split.tensor_indices_or_sections", "_reshape_from_tensor",
                           "_pad_packed_sequence", "_pack_padded_sequence_backward", "lstm.data",
                           "gru.data", "rnn_tanh.data", "rnn_relu.data"}) {
    wrap(name, CppFunction::makeFromBoxedFunction<&with_real_vector>());
  }
  wrap("_has_compatible_shallow_copy_type",
       CppFunction(TORCH_FN(has_compatible_shallow_copy_type)));
  compat::new_library("aten", Key::Tracer)
      .impl("convolution", CppFunction::makeFromBoxedFunction<&trace_convolution>());
  wrap("_sobol_engine_draw", CppFunction::makeFromBoxedFunction<&draw_sobol>());
  wrap("fused_moving_avg_obs_fake_quant", CppFunction::makeFromBoxedFunction<&observe>());
  wrap("one_hot", CppFunction(TORCH_FN(one_hot)));
  if (!compat::kFakeCountsAsSubclass) wrap("max_pool1d", CppFunction(TORCH_FN(max_pool1d)));
  wrap("ctc_loss.Tensor", CppFunction(TORCH_FN(ctc_loss)));
  // The other two `out=` overloads call these.
  wrap("linalg_matrix_rank.atol_rtol_tensor_out",
       CppFunction(TORCH_FN(matrix_rank_out<const std::optional<Tensor>&>)));
  wrap("linalg_matrix_rank.atol_rtol_float_out",
       CppFunction(TORCH_FN(matrix_rank_out<std::optional<double>>)));
}

const BeforeMode kInstallComposites(&install_composites);

}  // namespace
}  // namespace fake_tensor::dispatch
