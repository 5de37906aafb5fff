// Batch, group and RMS normalization, the steps of SyncBatchNorm, and softmax.
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/var_mean.h>

#include "dispatch/values/substitute.h"

namespace fake_tensor::dispatch::substitutes {
namespace {

Tensors cudnn_batch_norm(const Arguments& arguments) {
  const auto [output, mean, invstd] = at::native_batch_norm(
      arguments.tensor("input"), arguments.tensor("weight"), arguments.tensor("bias"),
      arguments.tensor("running_mean"), arguments.tensor("running_var"), arguments.flag("training"),
      arguments.real("exponential_average_factor"), arguments.real("epsilon"));
  return {output, mean, invstd};
}

Tensors cudnn_batch_norm_output(const Arguments& arguments) {
  return {cudnn_batch_norm(arguments)[0]};
}

Tensors cudnn_batch_norm_backward(const Arguments& arguments) {
  const auto [input, weight, bias] = at::native_batch_norm_backward(
      arguments.tensor("grad_output"), arguments.tensor("input"), arguments.tensor("weight"), {},
      {}, arguments.tensor("save_mean"), arguments.tensor("save_var"), /*train=*/true,
      arguments.real("epsilon"), {true, true, true});
  return {input, weight, bias};
}

// In evaluation, CUDA saves the running statistics, where the CPU saves nothing.
Tensors batch_norm(const Arguments& arguments) {
  const bool training = arguments.flag("training") || arguments.operator_has("with_update");
  const Tensor running_mean = arguments.tensor("running_mean");
  const Tensor running_var = arguments.tensor("running_var");
  const double eps = arguments.real("eps");
  const auto [output, mean, invstd] = at::native_batch_norm(
      arguments.tensor("input"), arguments.tensor("weight"), arguments.tensor("bias"), running_mean,
      running_var, training, arguments.real("momentum"), eps);
  if (training) return {output, mean, invstd};
  return {output, running_mean.clone(), (running_var + eps).rsqrt()};
}

// A vector with a value for each channel, shaped to broadcast over the input.
Tensor by_channel(const Arguments& arguments, std::string_view name) {
  c10::DimVector sizes(arguments.tensor("input").dim() - 1, 1);
  sizes[0] = -1;
  return arguments.tensor(name).reshape(sizes);
}

c10::DimVector all_but_channels(const Tensor& input) {
  c10::DimVector dims = {0};
  for (int64_t dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
  return dims;
}

Tensor centered_input(const Arguments& arguments) {
  return arguments.tensor("input") - by_channel(arguments, "mean");
}

Tensor scaled_by_channel(const Arguments& arguments, const Tensor& tensor) {
  const Tensor scaled = tensor * by_channel(arguments, "invstd");
  return arguments.has("weight") ? scaled * by_channel(arguments, "weight") : scaled;
}

Tensors local_statistics(const Arguments& arguments) {
  const Tensor input = arguments.tensor("input");
  const auto [variance, mean] = at::var_mean(input, all_but_channels(input), /*unbiased=*/false);
  return {mean, (variance + arguments.real("eps")).rsqrt()};
}

// `mean` and `invstd` have a row for each rank.
Tensors gathered_statistics(const Arguments& arguments) {
  const Tensor means = arguments.tensor("mean");
  const double eps = arguments.real("eps");
  const Tensor counts = arguments.has("counts")
                            ? arguments.tensor("counts").to(means.dtype()).unsqueeze(1)
                            : means.new_full({means.size(0), 1}, arguments.integer("count"));
  const Tensor total = counts.sum();
  const Tensor mean = (means * counts).sum(0) / total;
  const Tensor variances = arguments.tensor("invstd").pow(-2) - eps;
  const Tensor squares = ((variances + (means - mean).square()) * counts).sum(0);
  const auto update = [&](std::string_view name, const Tensor& value) {
    const Tensor running = arguments.tensor(name);
    if (running.defined()) running.lerp_(value.to(running.dtype()), arguments.real("momentum"));
  };
  update("running_mean", mean);
  update("running_var", squares / (total - 1));
  return {mean, (squares / total + eps).rsqrt()};
}

Tensors normalized_elements(const Arguments& arguments) {
  const Tensor scaled = scaled_by_channel(arguments, centered_input(arguments));
  return {arguments.has("bias") ? scaled + by_channel(arguments, "bias") : scaled};
}

Tensors gradient_sums(const Arguments& arguments) {
  const Tensor grad = arguments.tensor("grad_out");
  const Tensor sum = grad.sum(all_but_channels(grad));
  const Tensor centered_sum = (grad * centered_input(arguments)).sum(all_but_channels(grad));
  return {sum, centered_sum, centered_sum * arguments.tensor("invstd"), sum.clone()};
}

Tensors gradient_elements(const Arguments& arguments) {
  const Tensor slope =
      by_channel(arguments, "invstd").square() * by_channel(arguments, "sum_dy_xmu");
  const Tensor through_statistics =
      (by_channel(arguments, "sum_dy") + centered_input(arguments) * slope) /
      arguments.tensor("count").sum();
  return {scaled_by_channel(arguments, arguments.tensor("grad_out") - through_statistics)};
}

Tensors rms_norm_backward(const Arguments& arguments) {
  const Tensor input = arguments.tensor("input");
  const Tensor weight = arguments.tensor("weight");
  const Tensor grad = arguments.tensor("grad_out");
  const Tensor rstd = arguments.tensor("rstd");
  c10::DimVector dims;
  for (int64_t dim = -std::ssize(arguments.sizes("normalized_shape")); dim < 0; ++dim) {
    dims.push_back(dim);
  }
  c10::DimVector row_sizes(input.sizes().slice(0, input.dim() - dims.size()));
  row_sizes.resize(input.dim(), 1);
  const Tensor normalized = input * rstd.reshape(row_sizes);
  const Tensor scaled = weight.defined() ? grad * weight : grad;
  const Tensor along_input = normalized * (scaled * normalized).mean(dims, /*keepdim=*/true);
  return {(scaled - along_input) * rstd.reshape(row_sizes),
          weight.defined() ? (grad * normalized).sum_to_size(weight.sizes()) : Tensor()};
}

// The CPU's kernel takes it on trust that its tensors share one layout.
Tensors on_contiguous_tensors(const Arguments& arguments) {
  torch::jit::Stack stack = arguments.stack;
  for (const TensorArgument& argument : arguments.plan.tensors) {
    c10::IValue& value = stack[argument.position];
    if (argument.written || !value.isTensor() || !value.toTensor().defined()) continue;
    value = value.toTensor().contiguous();
  }
  return run_kernel(arguments.plan, std::move(stack));
}

Tensors softmax(const Arguments& arguments) {
  const Tensor self = arguments.tensor("self");
  const Tensor input = arguments.flag("half_to_float") ? self.to(c10::kFloat) : self;
  const int64_t dim = arguments.integer("dim");
  return {arguments.operator_has("log") ? at::_log_softmax(input, dim, false)
                                        : at::_softmax(input, dim, false)};
}

Tensors softmax_backward(const Arguments& arguments) {
  const Tensor grad = arguments.tensor("grad_output");
  const auto kernel =
      arguments.operator_has("log") ? at::_log_softmax_backward_data : at::_softmax_backward_data;
  return {kernel(grad, arguments.tensor("output"), arguments.integer("dim"), grad.scalar_type())};
}

constexpr Substitute kNormalization[] = {
    {"cudnn_batch_norm", cudnn_batch_norm, cudnn_batch_norm_output},
    {"cudnn_batch_norm_backward", cudnn_batch_norm_backward},
    {"native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
     "_batch_norm_with_update _batch_norm_no_update",
     batch_norm},
    {"batch_norm_stats", local_statistics},
    {"batch_norm_gather_stats batch_norm_gather_stats_with_counts", gathered_statistics},
    {"batch_norm_elemt", normalized_elements},
    {"batch_norm_backward_reduce", gradient_sums},
    {"batch_norm_backward_elemt", gradient_elements},
    {"_fused_rms_norm_backward", rms_norm_backward},
    {"native_group_norm native_group_norm_backward _weight_norm_interface "
     "_weight_norm_interface_backward",
     on_contiguous_tensors},
    {"_softmax _log_softmax", softmax, softmax},
    {"_softmax_backward_data _log_softmax_backward_data", softmax_backward, softmax_backward},
};

}  // namespace

std::span<const Substitute> for_normalization() { return kNormalization; }

}  // namespace fake_tensor::dispatch::substitutes
