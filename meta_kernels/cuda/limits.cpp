#include "meta_kernels/cuda/limits.h"

#include <ATen/native/CanUse32BitIndexMath.h>
#include <c10/util/accumulate.h>

#include <climits>

#include "meta_kernels/names.h"
#include "meta_kernels/shapes.h"

namespace fake_tensor::meta::cuda {
namespace {

constexpr int64_t kMostBlocks = 65'535;  // in the second and the third dimension of a launch

void at_most(const Call& call, const char* what, int64_t amount, int64_t most = INT_MAX) {
  TORCH_CHECK(amount <= most, call.name(), ": on CUDA, ", what, " must be at most ", most,
              ", but is ", amount);
}

void each_size(const Call& call, const Tensor& result) {
  for (int position = 0; position < call.argument_count() && result.numel() > 0; ++position) {
    if (!call.is_tensor(position) || !call.has(position)) continue;
    for (const int64_t size : call.tensor(position).sizes()) at_most(call, "each size", size);
  }
}

void input_elements(const Call& call, const Tensor& /*result*/) {
  at_most(call, "the number of elements", call.self().numel());
}

void result_elements(const Call& call, const Tensor& result) {
  at_most(call, "the number of the result's elements", result.numel());
}

void size_of_dim(const Call& call, const Tensor& /*result*/) {
  at_most(call, "the size of `dim`", size_at(call.self(), dim_of_self(call)).expect_int());
}

// With dimensions after `dim`, another kernel runs.
void softmax_row(const Call& call, const Tensor& result) {
  if (result.dim() > 0 && result.stride(dim_of_self(call)) == 1) size_of_dim(call, result);
}

void normalized_rows(const Call& call, const Tensor& result) {
  const auto rank = std::ssize(call.sizes("normalized_shape"));
  if (result.numel() == 0) return;
  at_most(call, "the number of rows",
          c10::multiply_integers(result.sizes().slice(0, result.dim() - rank)));
}

void normalized_groups(const Call& call, const Tensor& result) {
  at_most(call, "the number of groups in a batch", result.size(0) * call.integer("group"));
}

template <size_t kRank>
void batch_and_channels(const Call& call, const Tensor& result) {
  for (const int64_t size : result.sizes().slice(0, result.dim() - kRank)) {
    at_most(call, "the batch and the channels", size, kMostBlocks);
  }
}

void offsets(const Call& call, const Tensor& /*result*/) {
  for (const char* name : {"self", "grad_output"}) {
    const Tensor& tensor = call.tensor(name);
    TORCH_CHECK(!tensor.defined() || at::native::canUse32BitIndexMath(tensor), call.name(),
                ": input tensor must fit into 32-bit index math, but has size ", tensor.sizes());
  }
}

void channels_last_elements(const Call& call, const Tensor& result) {
  if (call.self().suggest_memory_format() == MemoryFormat::Contiguous)
    return each_size(call, result);
  at_most(call, "the number of channels-last elements",
          std::max(call.self().numel(), result.numel()), INT_MAX - 1);
}

// A block keeps the weights of its filters in shared memory, and they widen with the scale.
void filter_bytes(const Call& call, const Tensor& result) {
  const auto taps = [&](int64_t dim) {
    const float scale =
        static_cast<float>(call.self().size(dim)) / static_cast<float>(result.size(dim));
    const float reach = call.name().find("bicubic") != std::string::npos ? 2 : 1;
    return 2 * static_cast<int64_t>(std::ceil(reach * std::max(scale, 1.0F))) + 1;
  };
  if (result.numel() == 0) return;
  at_most(call, "the shared memory for this scale factor",
          (32 * taps(3) + 33 * taps(2)) * result.element_size(), 48 << 10);
}

void boundaries(const Call& call, const Tensor& result) {
  const Tensor& sorted = call.tensor(call.has("boundaries") ? "boundaries" : "sorted_sequence");
  if (result.scalar_type() != c10::kInt || sorted.dim() == 0) return;
  at_most(call, "the number of boundaries with out_int32", sorted.size(-1), INT_MAX - 1);
}

constexpr std::pair<std::string_view, LimitCheck> kLimits[] = {
    {"mm addmm _addmm_activation bmm baddbmm addbmm mv addmv dot vdot multi_margin_loss "
     "multilabel_margin_loss_forward nll_loss2d_forward upsample_linear1d avg_pool3d "
     "max_pool2d_with_indices_backward",
     each_size},
    {"_unique _unique2 unique_consecutive", input_elements},
    {"avg_pool2d reflection_pad1d_backward upsample_nearest1d _upsample_nearest_exact1d",
     result_elements},
    {"kthvalue unique_dim unique_dim_consecutive", size_of_dim},
    {"_softmax _log_softmax", softmax_row},
    {"native_layer_norm _fused_rms_norm", normalized_rows},
    {"native_group_norm", normalized_groups},
    {"fractional_max_pool2d", batch_and_channels<2>},
    {"fractional_max_pool3d", batch_and_channels<3>},
    {"reflection_pad1d reflection_pad2d reflection_pad3d replication_pad2d "
     "reflection_pad3d_backward replication_pad2d_backward replication_pad3d_backward",
     offsets},
    {"_adaptive_avg_pool2d upsample_nearest2d_backward _upsample_nearest_exact2d_backward",
     channels_last_elements},
    {"_upsample_bilinear2d_aa _upsample_bicubic2d_aa", filter_bytes},
    {"bucketize searchsorted", boundaries},
};

}  // namespace

LimitCheck limits_of(std::string_view name) {
  for (const auto& [names, check] : kLimits) {
    if (lists(names, name)) return check;
  }
  return nullptr;
}

}  // namespace fake_tensor::meta::cuda
