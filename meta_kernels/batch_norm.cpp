#include "meta_kernels/cuda/normalization.h"
#include "meta_kernels/normalization.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// Checks the input, and each argument that has one value for each of its channels.
SymInt count_channels(const Call& call) {
  const Tensor& input = call.tensor("input");
  check_dtype(call, input.scalar_type(), kFloats);
  SymInt channels = input.sym_size(1);
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    TORCH_CHECK(!call.has(name) || call.tensor(name).sym_numel() == channels, call.name(), ": ",
                name, " should contain ", channels, " elements not ",
                call.tensor(name).sym_numel());
  }
  return channels;
}

Spec channel_vector(const Call& call, ScalarType dtype) {
  return dense({count_channels(call)}, dtype);
}

Spec accumulator(const Call& call) {
  return channel_vector(call, at::toOpMathType(call.tensor("input").scalar_type()));
}

// CUDA reads the running statistics in whatever dtype they have.
ScalarType checked_parameters(const Call& call) {
  return call.on_cuda() ? parameter_dtype(call, {"weight", "bias"})
                        : parameter_dtype(call, {"weight", "bias", "running_mean", "running_var"});
}

void check_running_statistics(const Call& call, bool training) {
  TORCH_CHECK_VALUE(call.has("running_mean") == call.has("running_var"), call.name(),
                    ": running_mean and running_var must either both be None or neither be None");
  TORCH_CHECK(training || call.has("running_mean"), call.name(),
              ": running_mean must be defined in evaluation mode");
}

bool is_channels_last(const Tensor& tensor) {
  return tensor.is_contiguous(MemoryFormat::ChannelsLast) ||
         tensor.is_contiguous(MemoryFormat::ChannelsLast3d);
}

// Where sizes of one make a tensor contiguous in two formats, the CPU's fast kernels prefer this.
std::optional<MemoryFormat> exact_format(const Tensor& tensor) {
  for (const MemoryFormat format :
       {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast3d, MemoryFormat::ChannelsLast}) {
    if (tensor.is_contiguous(format)) return format;
  }
  return std::nullopt;
}

MemoryFormat cpu_format(const Tensor& input, bool fast_kernel) {
  const std::optional<MemoryFormat> exact = fast_kernel ? exact_format(input) : std::nullopt;
  return exact ? *exact : input.suggest_memory_format();
}

Spec normalized(const Call& call) {
  const Tensor& input = call.tensor("input");
  if (call.on_cuda()) return like(input);
  bool fast_kernel = true;
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    fast_kernel = fast_kernel && (!call.has(name) || call.tensor(name).is_contiguous());
  }
  return like(input, {}, cpu_format(input, fast_kernel));
}

Results batch_norm(const Call& call, bool training) {
  Spec statistic = channel_vector(call, statistics_dtype(call, checked_parameters(call)));
  check_running_statistics(call, training);
  TORCH_CHECK(call.on_cuda() || !training || call.tensor("input").sym_numel() != 0, call.name(),
              ": input tensor must have at least one element, but got input_sizes = ",
              call.tensor("input").sym_sizes());
  if (!training && !call.on_cuda()) statistic = dense({0}, statistic.dtype);
  return {normalized(call), statistic, statistic};
}

Results native_batch_norm(const Call& call) { return batch_norm(call, call.flag("training")); }

// Only cuDNN knows how much scratch space it keeps for backward, so none is counted.
Spec no_reserve() { return dense({0}, c10::kByte); }

Rule batch_norm_with_reserve(bool training) {
  return [training](const Call& call) {
    Results results = batch_norm(call, training);
    results.emplace_back(no_reserve());
    return results;
  };
}

// The layout of cuDNN's output, and of its gradient for the input.
Spec cudnn_output(const Call& call) {
  const Tensor& input = check_rank(call, "input", 2, 5);
  const ScalarType parameters =
      parameter_dtype(call, {"weight", "bias", "running_mean", "running_var"});
  TORCH_CHECK(parameters == at::toOpMathType(input.scalar_type()), call.name(),
              ": expected scalar type Float but found ", parameters);
  const MemoryFormat format = input.suggest_memory_format();
  TORCH_CHECK(input.is_contiguous(format), call.name(), ": expected a contiguous input");
  return like(input, {}, format);
}

Results cudnn_batch_norm(const Call& call) {
  TORCH_CHECK(call.has("weight") && call.has("bias"), call.name(), ": needs weight and bias");
  check_running_statistics(call, call.flag("training"));
  Spec statistic = accumulator(call);
  if (!call.flag("training")) statistic = dense({0}, statistic.dtype);
  return {cudnn_output(call), statistic, statistic, no_reserve()};
}

Results cudnn_batch_norm_backward(const Call& call) {
  check_like(call, "grad_output", "input");
  const Spec parameter = contiguous_like(call.tensor("weight"));
  return {cudnn_output(call), parameter, parameter};
}

MemoryFormat gradient_format(const Call& call, bool training) {
  const Tensor& input = call.tensor("input");
  const Tensor& grad = call.tensor("grad_out");
  if (!call.on_cuda()) {
    return cpu_format(input, exact_format(grad).has_value() &&
                                 grad.suggest_memory_format() == input.suggest_memory_format());
  }
  return training && is_channels_last(input) ? input.suggest_memory_format()
                                             : MemoryFormat::Contiguous;
}

Results batch_norm_backward(const Call& call) {
  check_like(call, "grad_out", "input");
  const Spec parameter = channel_vector(call, checked_parameters(call));
  const MemoryFormat format = gradient_format(call, call.flag("train") || call.flag("update"));
  const std::vector<bool> wanted = call.flags("output_mask");
  return {when(wanted.at(0), like(call.tensor("input"), {}, format)), when(wanted.at(1), parameter),
          when(wanted.at(2), parameter)};
}

Results batch_norm_update_stats(const Call& call) {
  check_running_statistics(call, /*training=*/true);
  TORCH_CHECK(call.tensor("input").sym_numel() != 0, call.name(),
              ": input tensor must have at least one element");
  const Spec statistic = channel_vector(call, statistics_dtype(call, checked_parameters(call)));
  return {statistic, statistic};
}

// The steps of SyncBatchNorm, between which it talks to the other processes.

Results batch_norm_stats(const Call& call) { return {accumulator(call), accumulator(call)}; }

Results batch_norm_gather_stats(const Call& call) {
  const Tensor& mean = check_rank(call, "mean", 2);
  check_sizes(call, "invstd", mean.sym_sizes());
  if (call.has("counts")) check_sizes(call, "counts", {mean.sym_size(0)});
  const Spec statistic = dense({mean.sym_size(1)}, at::toOpMathType(mean.scalar_type()));
  return {statistic, statistic};
}

void check_saved_statistics(const Call& call) {
  checked_parameters(call);
  const SymInt channels = count_channels(call);
  for (const char* name : {"mean", "invstd"}) check_sizes(call, name, {channels});
}

Results batch_norm_elemt(const Call& call) {
  check_saved_statistics(call);
  return like(call.tensor("input"));
}

Results batch_norm_backward_reduce(const Call& call) {
  check_saved_statistics(call);
  check_like(call, "grad_out", "input");
  const Spec sum = contiguous_like(call.tensor("mean"));
  const Spec parameter = channel_vector(call, checked_parameters(call));
  // The kernel for channels last gives everything, asked for or not.
  if (is_channels_last(call.tensor("input")) && is_channels_last(call.tensor("grad_out"))) {
    const Spec gradient = call.has("weight") ? parameter : dense({0}, sum.dtype);
    return {sum, sum, gradient, gradient};
  }
  return {when(call.flag("input_g"), sum), when(call.flag("input_g"), sum),
          when(call.flag("weight_g"), parameter), when(call.flag("bias_g"), parameter)};
}

Results batch_norm_backward_elemt(const Call& call) {
  check_saved_statistics(call);
  check_like(call, "grad_out", "input");
  const Tensor& input = call.tensor("input");
  const bool kept = is_channels_last(input) && is_channels_last(call.tensor("grad_out"));
  return like(input, {}, kept ? MemoryFormat::Preserve : MemoryFormat::Contiguous);
}

const LayerRulesOf<Work::kBatchNorm> kBatchNormRules = {
    {"native_batch_norm _native_batch_norm_legit",
     native_batch_norm,
     {.updates_statistics = true},
     cuda::batch_norm},
    {"_native_batch_norm_legit_no_training", native_batch_norm, cuda::batch_norm},
    {"_batch_norm_with_update", batch_norm_with_reserve(/*training=*/true), cuda::batch_norm},
    {"_batch_norm_no_update", batch_norm_with_reserve(/*training=*/false), cuda::batch_norm},
    {"native_batch_norm_backward batch_norm_backward", batch_norm_backward,
     cuda::batch_norm_backward},
    {"cudnn_batch_norm", cudnn_batch_norm, {.updates_statistics = true}},
    {"cudnn_batch_norm_backward", cudnn_batch_norm_backward},
    {"batch_norm_update_stats", batch_norm_update_stats, {.updates_statistics = true}},
    {"batch_norm_stats", batch_norm_stats},
    {"batch_norm_gather_stats batch_norm_gather_stats_with_counts",
     batch_norm_gather_stats,
     {.updates_statistics = true}},
    {"batch_norm_elemt", batch_norm_elemt},
    {"batch_norm_backward_reduce", batch_norm_backward_reduce},
    {"batch_norm_backward_elemt", batch_norm_backward_elemt},
};

}  // namespace
}  // namespace fake_tensor::meta
