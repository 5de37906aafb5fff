#include "dispatch/values/cpu_kernels.h"

#include "dispatch/core/call.h"
#include "dispatch/values/substitute.h"
#include "meta_kernels/dtypes.h"

namespace fake_tensor::dispatch {
namespace {

using substitutes::Substitute;
using substitutes::Tensors;

thread_local bool is_computing_as_cuda = false;

// The dtypes for which a kernel may be missing, and whose values a wider one holds exactly.
constexpr meta::Dtypes kNarrowDtypes =
    meta::kHalves | meta::kFloat8s | c10::kComplexHalf | c10::kUInt16 | c10::kUInt32;

c10::ScalarType wider_dtype(c10::ScalarType narrow) {
  if (c10::isComplexType(narrow)) return c10::kComplexFloat;
  return c10::isFloatingType(narrow) ? c10::kFloat : c10::kLong;
}

// An expanded tensor, such as an attention mask, stays as small as it was.
at::Tensor wider_copy(const at::Tensor& tensor) {
  at::Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) distinct = distinct.narrow(dim, 0, 1);
  }
  const at::Tensor wide = distinct.to(wider_dtype(tensor.scalar_type()));
  return distinct.is_same(tensor) ? wide : wide.expand(tensor.sizes());
}

// Those of `dtypes` that the call's tensors have, or nothing if they have none.
std::optional<meta::Dtypes> found_among(const Recipe& recipe, meta::Dtypes dtypes) {
  std::optional<meta::Dtypes> found;
  for (const Recipe::Input& input : recipe.inputs) {
    const c10::ScalarType dtype = input.geometry.dtype.toScalarType();
    if (dtypes.contains(dtype)) found = found.value_or(dtype) | dtype;
  }
  return found;
}

// The call's dtypes that may be widened if the CPU's kernel lacks one. A bool beside other tensors
// may be a mask, and must stay one.
std::optional<meta::Dtypes> narrow_dtypes_of(const Recipe& recipe) {
  const auto is_narrow = [](const auto& one) {
    return kNarrowDtypes.contains(one.geometry.dtype.toScalarType());
  };
  if (std::ranges::any_of(recipe.inputs, is_narrow) ||
      std::ranges::any_of(recipe.outputs, is_narrow)) {
    return kNarrowDtypes;
  }
  const bool is_bool = recipe.inputs.size() == 1 && recipe.inputs[0].geometry.dtype == c10::kBool;
  return is_bool ? std::optional<meta::Dtypes>(c10::kBool) : std::nullopt;
}

// CUDA's kernels for these compute in float32 and round once. Many of the CPU's round at each step,
// and its products are many times slower in half precision.
bool accumulates_in_float32(const Plan& plan) {
  const meta::Traits& traits = plan.traits;
  if (plan.random || plan.copies) return false;
  if (plan.is_foreach) return !traits.takes_real_source;  // which only a copy does
  return traits.work != meta::Work::kElementwise || (traits.is_layer && !plan.pointwise);
}

Tensors run_in_given_dtypes(const Recipe& recipe, Substitute::Function substitute,
                            torch::jit::Stack stack) {
  const Plan& plan = *recipe.plan;
  if (substitute == nullptr) return substitutes::run_kernel(plan, std::move(stack));
  Tensors results = substitute({plan, stack, recipe.outputs});
  results.resize(std::max(results.size(), plan.returned_arguments.size()));
  for (size_t index = 0; index < plan.returned_arguments.size(); ++index) {
    if (plan.returned_arguments[index] == Plan::kAbsent) continue;
    const at::Tensor& out = stack[plan.returned_arguments[index]].toTensor();
    if (out.numel() == 0) continue;
    TORCH_CHECK_NOT_IMPLEMENTED(results[index].defined() && results[index].sizes() == out.sizes(),
                                "the CPU does not give result ", index, " in these sizes");
    out.copy_(results[index]);
  }
  return results;
}

Tensors run_in_wider_dtypes(const Recipe& recipe, Substitute::Function substitute,
                            torch::jit::Stack stack, meta::Dtypes narrow) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  for (const Recipe::Input& input : recipe.inputs) {
    if (!narrow.contains(input.geometry.dtype.toScalarType())) continue;
    c10::IValue& argument = stack[input.position];
    const at::Tensor given =
        (input.is_list ? argument.toListRef()[input.index] : argument).toTensor();
    at::Tensor wide = wider_copy(given);
    if (input.written) written.emplace_back(given, wide);
    put_operand(argument, input.is_list, input.index, std::move(wide));
  }
  const size_t dtype = recipe.plan->signature.position_of("dtype");
  if (dtype < stack.size() && stack[dtype].isInt() &&
      narrow.contains(stack[dtype].toScalarType())) {
    stack[dtype] = wider_dtype(stack[dtype].toScalarType());
  }
  Tensors results = run_in_given_dtypes(recipe, substitute, std::move(stack));
  for (const auto& [given, wide] : written) given.copy_(wide);
  return results;
}

}  // namespace

Tensors run_on_cpu(const Recipe& recipe, torch::jit::Stack stack) {
  const Substitute* found = substitutes::substitute_for(*recipe.plan);
  const bool is_complete = is_computing_as_cuda && found != nullptr && found->complete != nullptr;
  const Substitute::Function substitute = is_complete        ? found->complete
                                          : found != nullptr ? found->visible
                                                             : nullptr;
  if (is_complete || (is_computing_as_cuda && accumulates_in_float32(*recipe.plan))) {
    if (const auto halves = found_among(recipe, meta::kHalves | c10::kComplexHalf)) {
      return run_in_wider_dtypes(recipe, substitute, std::move(stack), *halves);
    }
  }
  const std::optional<meta::Dtypes> narrow = narrow_dtypes_of(recipe);
  // A kernel looks at the dtype before it writes, but a foreach operator runs many kernels. To a
  // substitute, a dtype may say how the data is laid out.
  const bool may_run_again =
      substitute == nullptr && !(recipe.plan->is_foreach && recipe.plan->writes);
  if (!narrow || !may_run_again) return run_in_given_dtypes(recipe, substitute, std::move(stack));
  try {
    return run_in_given_dtypes(recipe, substitute, stack);
  } catch (const c10::Error& error) {
    if (!is_limit_of_cpu(error)) throw;
  }
  return run_in_wider_dtypes(recipe, substitute, std::move(stack), *narrow);
}

Tensors tensors_among(const torch::jit::Stack& results) {
  Tensors tensors;
  for (const c10::IValue& value : results) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (!value.isTensorList()) continue;
    for (const c10::IValue& item : value.toListRef()) tensors.push_back(item.toTensor());
  }
  return tensors;
}

Tensors substitutes::run_kernel(const Plan& plan, torch::jit::Stack stack) {
  plan.op.callBoxed(stack);
  return tensors_among(stack);
}

// The call's rule has accepted its dtypes and options for CUDA. Many kernels refuse theirs with a
// plain error, which only its words tell from one about the data. CUDA divides integers by zero
// without one.
bool is_limit_of_cpu(const c10::Error& error) {
  if (dynamic_cast<const c10::NotImplementedError*>(&error) != nullptr) return true;
  constexpr std::array kWords = {
      "not implemented", "support",          "scalar type", "dtype", "CPU",
      "INTERNAL ASSERT", "ZeroDivisionError"};
  return std::ranges::any_of(
      kWords, [&](const char* word) { return error.msg().find(word) != std::string::npos; });
}

ComputingAsCuda::ComputingAsCuda() : outer_(std::exchange(is_computing_as_cuda, true)) {}

ComputingAsCuda::~ComputingAsCuda() { is_computing_as_cuda = outer_; }

}  // namespace fake_tensor::dispatch
