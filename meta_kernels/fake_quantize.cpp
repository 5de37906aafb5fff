// Quantization-aware training: operators that round a dense tensor as quantization would.

#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

void check_input(const Call& call) {
  check_dtype(call, call.tensor("self").scalar_type(), kFloats);
  TORCH_CHECK(call.integer("quant_min") <= call.integer("quant_max"), call.name(),
              ": `quant_min` should be less than or equal to `quant_max`.");
}

void check_channel_scales(const Call& call) {
  const Tensor& self = call.tensor("self");
  const int64_t axis = call.integer("axis");
  TORCH_CHECK(axis >= 0 && axis < self.dim(), call.name(),
              ": `axis` must be between 0 and number of dimensions of input");
  check_sizes(call, "scale", {self.sym_size(axis)});
  check_sizes(call, "zero_point", {self.sym_size(axis)});
}

// The mask tells backward which elements were within range.
Results with_mask(const Call& call) {
  check_input(call);
  return {like(call.self()), like(call.self(), c10::kBool)};
}

Results per_tensor(const Call& call) {
  if (!call.is_tensor("zero_point")) {
    const int64_t zero_point = call.integer("zero_point");
    TORCH_CHECK(zero_point >= call.integer("quant_min") && zero_point <= call.integer("quant_max"),
                call.name(), ": `zero_point` must be between `quant_min` and `quant_max`.");
  }
  return with_mask(call);
}

Results per_channel(const Call& call) {
  check_channel_scales(call);
  check_dtype(call, call.tensor("scale").scalar_type(), Dtypes(c10::kFloat) | c10::kBFloat16);
  check_dtype(call, call.tensor("zero_point").scalar_type(), kHalves | c10::kFloat | c10::kInt);
  return with_mask(call);
}

Results learnable(const Call& call) {
  if (call.has("axis")) check_channel_scales(call);
  check_input(call);
  return like(call.self());
}

Results learnable_backward(const Call& call) {
  const Tensor& self = call.tensor("self");
  const Tensor& scale = call.tensor("scale");
  const Tensor& zero_point = call.tensor("zero_point");
  for (const char* name : {"grad", "self", "scale", "zero_point"}) {
    check_dtype(call, call.tensor(name).scalar_type(), Dtypes(c10::kFloat) | c10::kBFloat16);
  }
  TORCH_CHECK(call.integer("quant_min") <= 0 && call.integer("quant_max") >= 0, call.name(),
              ": Expecting `quant_min` <= 0 and `quant_max` >= 0");
  check_sizes(call, "grad", self.sym_sizes());
  if (call.has("axis")) check_channel_scales(call);
  if (self.sym_numel() == 0) return {like(self), like(scale), like(zero_point)};
  const Spec summed = dense({call.has("axis") ? scale.sym_size(0) : 1}, c10::kFloat);
  return {like(self, c10::kFloat), summed, summed};
}

// On its first call, the real kernel gives empty statistics one element for each channel. A rule
// cannot resize an argument, so that is done for the public operator (engine/composites.cpp).
Results observe_and_quantize(const Call& call) {
  const Tensor& self = call.self();
  const int64_t axis = call.integer("ch_axis");
  TORCH_CHECK(axis < self.dim(), call.name(), ": ch_axis must be < self.dim()");
  TORCH_CHECK_NOT_IMPLEMENTED(
      !call.flag("per_row_fake_quant") || call.tensor("running_min").sym_numel() != 0, call.name(),
      ": the mode cannot resize an observer's empty per-channel statistics. Run the module once on "
      "real tensors first.");
  return with_mask(call);
}

const Rules kFakeQuantizeRules = {
    {"fake_quantize_per_tensor_affine_cachemask "
     "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
     per_tensor},
    {"fake_quantize_per_channel_affine_cachemask", per_channel},
    {"_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
     learnable},
    {"_fake_quantize_learnable_per_tensor_affine_backward "
     "_fake_quantize_learnable_per_channel_affine_backward",
     learnable_backward},
    {"_fused_moving_avg_obs_fq_helper", observe_and_quantize},
};

}  // namespace
}  // namespace fake_tensor::meta
