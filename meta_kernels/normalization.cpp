// Layer, RMS, group and weight normalization.
#include "meta_kernels/normalization.h"

#include "dispatch/compat/version.h"
#include "meta_kernels/cuda/normalization.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// Only the CPU has kernels for a half-precision input with float32 parameters.
ScalarType affine_dtype(const Call& call) {
  if (call.on_cuda()) check_same_dtype(call, "input", {"weight", "bias"});
  return parameter_dtype(call, {"weight", "bias"});
}

// The sizes of the input, with ones for the normalized dimensions.
Shape row_statistics_sizes(const Call& call) {
  const Shape normalized = call.sizes("normalized_shape");
  const ShapeRef input = call.tensor("input").sym_sizes();
  TORCH_CHECK(!normalized.empty(), call.name(),
              ": Expected normalized_shape to be at least 1-dimensional");
  for (const char* name : {"weight", "bias"}) {
    TORCH_CHECK(!call.has(name) || call.tensor(name).sym_sizes() == ShapeRef(normalized),
                call.name(), ": Expected ", name,
                " to be of same shape as normalized_shape, but got ", call.tensor(name).sym_sizes(),
                " and ", ShapeRef(normalized));
  }
  TORCH_CHECK(input.size() >= normalized.size() &&
                  input.slice(input.size() - normalized.size()) == ShapeRef(normalized),
              call.name(), ": Given normalized_shape=", ShapeRef(normalized),
              ", expected input with those as its last sizes, but got input of size ", input);
  Shape sizes = shape_of(input.slice(0, input.size() - normalized.size()));
  sizes.resize(input.size(), 1);
  return sizes;
}

Spec row_statistic(const Call& call) {
  return dense(row_statistics_sizes(call), statistics_dtype(call, affine_dtype(call)));
}

Results layer_norm(const Call& call) {
  const Spec statistic = row_statistic(call);
  return {contiguous_like(call.tensor("input")), statistic, statistic};
}

Results rms_norm(const Call& call) {
  if (!call.on_cuda()) return Results::from_libtorch();
  return {contiguous_like(call.tensor("input")), row_statistic(call)};
}

Results row_norm_backward(const Call& call) {
  row_statistic(call);
  check_like(call, "grad_out", "input");
  const std::array names = {"input", "weight", "bias"};
  Results results;
  for (const bool wanted : call.flags("output_mask")) {
    const char* name = names.at(results.size());
    TORCH_CHECK(!wanted || call.has(name), call.name(), ": output_mask asks for the gradient of ",
                name, ", which was not given");
    results.push_back(wanted ? Result(contiguous_like(call.tensor(name))) : Result(Absent{}));
  }
  return results;
}

// Checks the arguments, and gives the layout of the output and of the input's gradient.
MemoryFormat grouped_format(const Call& call) {
  const Tensor& input = call.tensor("input");
  const int64_t groups = call.integer("group");
  const SymInt channels = call.size("C");
  TORCH_CHECK(groups > 0, call.name(), ": Expected num groups to be greater than 0, got ", groups);
  TORCH_CHECK(channels % groups == 0, call.name(),
              ": Expected number of channels in input to be divisible by num_groups, but got ",
              channels, " and ", groups);
  for (const char* name : {"weight", "bias"}) {
    if (call.has(name)) check_sizes(call, name, {channels});
  }
  TORCH_CHECK(input.sym_numel() == call.size("N") * channels * call.size("HxW"), call.name(),
              ": N * C * HxW does not match the input of size ", input.sym_sizes());
  if (call.on_cuda() && !compat::kGroupNormKeepsLayout) return MemoryFormat::Contiguous;
  return input.suggest_memory_format();
}

Results group_norm(const Call& call) {
  Spec output = like(call.tensor("input"), {}, grouped_format(call));
  const Spec statistic = dense({call.size("N"), call.size("group")}, affine_dtype(call));
  return {std::move(output), statistic, statistic};
}

Results group_norm_backward(const Call& call) {
  check_same_dtype(call, "input", {"grad_out"});
  const Spec parameter = dense({call.size("C")}, affine_dtype(call));
  const std::vector<bool> wanted = call.flags("output_mask");
  const Tensor& input = call.tensor("input");
  const MemoryFormat format = grouped_format(call);
  const bool used_as_is = input.sym_numel() != 0 && input.is_contiguous(format);
  return {when(wanted.at(0), like(input, {}, used_as_is ? MemoryFormat::Preserve : format)),
          when(wanted.at(1), parameter), when(wanted.at(2), parameter)};
}

void check_weight_norm(const Call& call, const char* direction, const char* magnitude) {
  const Tensor& v = call.tensor(direction);
  const int64_t dim = call.integer("dim");
  TORCH_CHECK(v.dim() > 0 && (dim == 0 || dim == v.dim() - 1), call.name(),
              ": fused kernels can only be applied for first or last dim, but got dim ", dim);
  check_dtype(call, v.scalar_type(), kFloats);
  check_same_dtype(call, direction, {magnitude, "grad_w"});
}

Results weight_norm(const Call& call) {
  check_weight_norm(call, "v", "g");
  const Tensor& g = call.tensor("g");
  return {contiguous_like(call.tensor("v")),
          strided(g.sym_sizes(), g.sym_strides(), at::toOpMathType(g.scalar_type()))};
}

Results weight_norm_backward(const Call& call) {
  check_weight_norm(call, "saved_v", "saved_g");
  for (const char* name : {"saved_v", "saved_g", "saved_norms"}) {
    TORCH_CHECK(call.tensor(name).is_contiguous(), call.name(), ": ", name, " must be contiguous");
  }
  return {contiguous_like(call.tensor("saved_v")), contiguous_like(call.tensor("saved_g"))};
}

constexpr Traits kRowNorm{.is_layer = true, .work = Work::kRowNorm};

const Rules kNormalizationRules = {
    {"native_layer_norm", layer_norm, kRowNorm, copies_first("input weight bias")},
    {"_fused_rms_norm.default", rms_norm, kRowNorm, copies_first("input weight")},
    {"native_layer_norm_backward _fused_rms_norm_backward",
     row_norm_backward,
     {.work = Work::kRowNorm},
     cuda::row_norm_backward},
    {"native_group_norm",
     group_norm,
     {.is_layer = true, .work = Work::kBatchNorm},
     cuda::group_norm},
    {"native_group_norm_backward",
     group_norm_backward,
     {.work = Work::kBatchNorm},
     cuda::group_norm_backward},
    {"_weight_norm_interface", weight_norm},
    {"_weight_norm_interface_backward", weight_norm_backward},
};

}  // namespace
}  // namespace fake_tensor::meta
