// The kernel that scaled_dot_product_attention runs.
#pragma once

#include <ATen/SDPBackend.h>

#include "meta_kernels/call.h"

namespace fake_tensor::meta {

struct AttentionInputs {
  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  const Tensor& mask;  // may be undefined
  double dropout;
  bool is_causal;
  bool enable_gqa;
};

// Follows the flags and the order that `torch.nn.attention.sdpa_kernel` sets, and grad mode.
// Throws, with each kernel's objection, when none of the enabled ones takes the inputs.
at::SDPBackend choose_attention_backend(const AttentionInputs& inputs, Target target);

// On Hopper and Blackwell, libtorch's global order of backends starts with cuDNN, and `sdpa_kernel`
// builds on that order. This makes it so for as long as the result lives.
std::shared_ptr<void> hold_default_attention_order(int capability);

}  // namespace fake_tensor::meta
