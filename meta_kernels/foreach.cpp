// Operators on lists of tensors: foreach, the fused optimizers and gradient scaling.
//
// libtorch's composite foreach kernels loop over the list, as the CPU does. CUDA does so too,
// unless the lists are uniform: then one kernel writes outputs that are `empty_like` the inputs.

#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

using TensorList = std::vector<Tensor>;

bool same_layout(const Tensor& a, const Tensor& b) {
  if (a.sym_sizes() != b.sym_sizes()) return false;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.sym_stride(dim) != b.sym_stride(dim) && a.sym_size(dim) != 1) return false;
  }
  return true;
}

// Whether one kernel can walk `list` in step with `first`, as flat arrays of `dtype`.
bool in_step(const TensorList& first, const TensorList& list, ScalarType dtype) {
  return std::equal(first.begin(), first.end(), list.begin(), list.end(),
                    [&](const Tensor& model, const Tensor& tensor) {
                      return tensor.scalar_type() == dtype &&
                             tensor.device() == first[0].device() &&
                             tensor.is_non_overlapping_and_dense() && same_layout(model, tensor);
                    });
}

bool keeps_dtype(const Call& call, int position, const TensorList& first) {
  const ScalarType dtype = first[0].scalar_type();
  if (call.is_tensor_list(position)) return in_step(first, call.tensors(position), dtype);
  if (const Tensor& scalar = call.tensor(position); scalar.defined()) {
    return scalar.dim() == 0 && scalar.scalar_type() == dtype &&
           scalar.device() == first[0].device();
  }
  const std::vector<c10::Scalar> scalars = call.scalars(position);
  return (!call.is_list(position) || scalars.size() == first.size()) &&
         std::all_of(scalars.begin(), scalars.end(), [&](const c10::Scalar& scalar) {
           return result_type({first[0], scalar}) == dtype;
         });
}

bool takes_one_kernel(const Call& call, const TensorList& first, Dtypes dtypes) {
  if (first.empty() || !first[0].is_cuda() || !dtypes.contains(first[0].scalar_type())) {
    return false;
  }
  for (int position = 0; position < call.argument_count(); ++position) {
    if (!keeps_dtype(call, position, first)) return false;
  }
  return true;
}

bool subtracts_bool(const Call& call) {
  return call.name() == "_foreach_sub" && !call.is_tensor_list(1) && !call.is_tensor(1) &&
         std::ranges::any_of(call.scalars(1), &c10::Scalar::isBoolean);
}

Rule foreach_of(Dtypes dtypes) {
  return [dtypes](const Call& call) -> Results {
    const TensorList first = call.tensors(call.is_tensor_list(0) ? 0 : 1);
    if (!takes_one_kernel(call, first, dtypes) || subtracts_bool(call)) {
      return Results::from_libtorch();
    }
    if (call.in_place()) return {};
    SpecList outputs;
    outputs.reserve(first.size());
    for (const Tensor& tensor : first) outputs.emplace_back(like(tensor));
    return {std::move(outputs)};
  };
}

TensorList list_beside(const Call& call, const char* name, const TensorList& first) {
  TensorList list = call.tensors(name);
  TORCH_CHECK(list.size() == first.size(), call.name(),
              ": Tensor lists must have the same number of tensors, got ", first.size(), " and ",
              list.size(), " for ", name);
  return list;
}

// addcmul and addcdiv with their factors in a tensor, which libtorch's composite would read.
Results foreach_with_packed_scalars(const Call& call) {
  const TensorList self = call.tensors("self");
  TORCH_CHECK(!self.empty(), "Tensor list must have at least one tensor.");
  const TensorList first = list_beside(call, "tensor1", self);
  const TensorList second = list_beside(call, "tensor2", self);
  TORCH_CHECK(call.tensor("scalars").is_cpu() && call.tensor("scalars").is_contiguous(),
              call.name(), ": Expected scalars to be contiguous and on CPU");
  check_sizes(call, "scalars", {static_cast<int64_t>(self.size())});

  SpecList outputs;
  for (size_t i = 0; i < self.size(); ++i) {
    const Operands operands = {self[i], first[i], second[i]};
    const Spec spec = elementwise(call, operands, result_type(operands));
    check_dtype(call, spec.dtype, call.name() == "_foreach_addcmul" ? kNumbers : kInexact);
    TORCH_CHECK(!call.in_place() || (self[i].sym_sizes() == ShapeRef(spec.sizes) &&
                                     c10::canCast(spec.dtype, self[i].scalar_type())),
                call.name(), ": a result of ", spec.dtype, " and size ", ShapeRef(spec.sizes),
                " does not fit tensor ", i);
    outputs.emplace_back(Spec(spec).on(self[i].device()));
  }
  return call.in_place() ? Results{} : Results{std::move(outputs)};
}

void check_single(const Call& call, const char* name, ScalarType dtype) {
  const Tensor& tensor = call.tensor(name);
  TORCH_CHECK(tensor.sym_numel() == 1 && tensor.scalar_type() == dtype, call.name(), ": ", name,
              " must be a 1-element tensor of dtype ", dtype, ", but got size ", tensor.sym_sizes(),
              " and dtype ", tensor.scalar_type());
}

// CUDA's Adam and AdamW can keep the state of float32 parameters in bfloat16.
ScalarType state_dtype(const Call& call, ScalarType parameters) {
  const TensorList averages = call.tensors("exp_avgs");
  const bool mixed = call.on_cuda() && parameters == c10::kFloat && !averages.empty() &&
                     averages[0].scalar_type() == c10::kBFloat16;
  return mixed ? c10::kBFloat16 : parameters;
}

void check_beside_parameters(const Call& call, const char* name, const TensorList& parameters,
                             bool is_state) {
  const TensorList list = list_beside(call, name, parameters);
  if (!call.on_cuda()) {
    for (size_t i = 0; i < list.size(); ++i) {
      TORCH_CHECK(list[i].scalar_type() == parameters[i].scalar_type(), call.name(), ": expected ",
                  name, " of dtype ", parameters[i].scalar_type(), ", but found ",
                  list[i].scalar_type());
    }
    return;
  }
  const ScalarType dtype = parameters[0].scalar_type();
  TORCH_CHECK(in_step(parameters, list, is_state ? state_dtype(call, dtype) : dtype), call.name(),
              ": params and ", name, " must have same dtype, device, and layout");
}

Results fused_step(const Call& call, const std::vector<const char*>& states) {
  const TensorList parameters = call.tensors("self");
  if (parameters.empty()) return {};
  for (const Tensor& parameter : parameters) check_dtype(call, parameter.scalar_type(), kFloats);
  for (const char* name : {"self", "grads"}) check_beside_parameters(call, name, parameters, false);
  for (const char* name : states) check_beside_parameters(call, name, parameters, true);
  if (call.has("state_steps")) list_beside(call, "state_steps", parameters);
  for (const char* name : {"grad_scale", "found_inf"}) {
    if (call.has(name)) check_single(call, name, c10::kFloat);
  }
  return {};
}

Results fused_adam(const Call& call) {
  if (call.flag("amsgrad")) return fused_step(call, {"exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs"});
  return fused_step(call, {"exp_avgs", "exp_avg_sqs"});
}

Results fused_adagrad(const Call& call) { return fused_step(call, {"state_sums"}); }

Results fused_sgd(const Call& call) {
  const bool buffered = !call.tensors("momentum_buffer_list").empty();
  TORCH_CHECK(call.tensors("self").empty() || buffered == (call.real("momentum") != 0), call.name(),
              ": expected momentum buffers if and only if momentum is not 0");
  return buffered ? fused_step(call, {"momentum_buffer_list"}) : fused_step(call, {});
}

Results unscale(const Call& call) {
  const TensorList gradients = call.tensors("self");
  if (gradients.empty()) return {};
  check_single(call, "inv_scale", c10::kFloat);
  check_single(call, "found_inf", c10::kFloat);
  for (const Tensor& gradient : gradients) check_dtype(call, gradient.scalar_type(), kFloats);
  return {};
}

Results update_scale(const Call& call) {
  check_single(call, "self", c10::kFloat);
  check_single(call, "growth_tracker", c10::kInt);
  check_single(call, "found_inf", c10::kFloat);
  return {Absent{}};
}

// With uniform lists and a common order, CUDA takes all norms in one kernel.
Results foreach_norm(const Call& call) {
  const TensorList tensors = call.tensors("self");
  const bool has_kernel =
      !call.scalar("ord").isComplex() &&
      std::ranges::count(std::array{0.0, 1.0, 2.0, HUGE_VAL}, call.real("ord")) > 0;
  if (!has_kernel || tensors.empty() || !tensors[0].is_cuda() || !tensors[0].is_floating_point() ||
      !in_step(tensors, tensors, tensors[0].scalar_type()) ||
      std::ranges::any_of(tensors, is_empty)) {
    return Results::from_libtorch();
  }
  const ScalarType dtype = call.dtype().value_or(tensors[0].scalar_type());
  if (!kFloats.contains(dtype) || c10::promoteTypes(dtype, tensors[0].scalar_type()) != dtype) {
    return Results::from_libtorch();
  }
  return {SpecList(tensors.size(), dense({}, dtype))};
}

Results foreach_max(const Call& call) {
  const TensorList tensors = call.tensors("self");
  if (!takes_one_kernel(call, tensors, kReals) || std::ranges::any_of(tensors, is_empty)) {
    return Results::from_libtorch();
  }
  return {SpecList(tensors.size(), dense({}, tensors[0].scalar_type()))};
}

// Each chunk of each tensor has a partial result.
void foreach_reduction_scratch(const Call& call, Scratch& scratch) {
  const TensorList tensors = call.tensors("self");
  int64_t chunks = 0;
  for (const Tensor& tensor : tensors) chunks += divide_up(tensor.numel(), 65'536);
  const Temporary kept =
      scratch.bytes({8 * (std::ssize(tensors) + 1),
                     chunks * std::max<int64_t>(scratch.output().element_size(), 4)});
  scratch.results();
}

const Rules kForeachRules = {
    {"_foreach_ceil _foreach_erf _foreach_erfc _foreach_floor _foreach_frac _foreach_lgamma "
     "_foreach_round _foreach_trunc",
     foreach_of(kFloats)},
    {"_foreach_acos _foreach_asin _foreach_atan _foreach_cos _foreach_cosh "
     "_foreach_div _foreach_exp _foreach_expm1 _foreach_log _foreach_log10 "
     "_foreach_log1p _foreach_log2 _foreach_pow _foreach_reciprocal _foreach_rsqrt "
     "_foreach_sigmoid _foreach_sin _foreach_sinh _foreach_sqrt _foreach_tan _foreach_tanh",
     foreach_of(kInexact)},
    {"_foreach_abs _foreach_clamp_max _foreach_clamp_min _foreach_maximum _foreach_minimum "
     "_foreach_sign",
     foreach_of(kReals)},
    {"_foreach_addcdiv", foreach_of(kInexact), kNoCpuScalars},
    {"_foreach_addcmul _foreach_lerp",
     foreach_of(kInexact),
     {.same_device = "self tensor1 tensors1"}},
    {"_foreach_neg _foreach_sub", foreach_of(kNumbers)},
    {"_foreach_add _foreach_mul", foreach_of(kStandard)},
    {"_foreach_zero_",
     foreach_of(kStandard),
     {.values = Values::kCopied, .ignores_self = true, .writes_expanded = true}},
    {"_foreach_copy_", kOwnKernel, {.anywhere = "src", .takes_real_source = true}},
    {"_foreach_norm.Scalar", foreach_norm, foreach_reduction_scratch},
    {"_foreach_max.default", foreach_max, foreach_reduction_scratch},
    {"_foreach_addcdiv.Tensor _foreach_addcdiv_.Tensor",
     foreach_with_packed_scalars,
     {.same_device = "*", .on_cpu = "scalars"}},
    {"_foreach_addcmul.Tensor _foreach_addcmul_.Tensor",
     foreach_with_packed_scalars,
     {.same_device = "self tensor1", .on_cpu = "scalars"}},

    {"_fused_adam_ _fused_adamw_", fused_adam, {.on_cpu = "lr"}},
    {"_fused_adagrad_", fused_adagrad, {.on_cpu = "lr"}},
    {"_fused_sgd_", fused_sgd, {.on_cpu = "lr"}},
    {"_amp_foreach_non_finite_check_and_unscale_", unscale},
    {"_amp_update_scale_", update_scale},
};

}  // namespace
}  // namespace fake_tensor::meta
