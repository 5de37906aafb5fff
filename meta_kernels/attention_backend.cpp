#include "meta_kernels/attention_backend.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/env.h>

#include "dispatch/compat/version.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

using at::SDPBackend;

// The inputs as (batch, heads, sequence, features). The batch dimension may be left out.
struct Problem : AttentionInputs {
  int capability;

  SymInt features() const { return query.sym_size(-1); }
  SymInt value_features() const { return value.sym_size(-1); }
  SymInt queries() const { return query.sym_size(-2); }
  SymInt keys() const { return key.sym_size(-2); }
  bool features_differ() const {
    return features() != key.sym_size(-1) || features() != value_features();
  }
  bool trains() const {
    return c10::GradMode::is_enabled() &&
           (query.requires_grad() || key.requires_grad() || value.requires_grad());
  }
  bool has_dtype_in(Dtypes dtypes) const {
    const ScalarType dtype = query.scalar_type();
    return dtypes.contains(dtype) && key.scalar_type() == dtype && value.scalar_type() == dtype;
  }
  bool all(bool (*holds)(const Tensor&)) const {
    return holds(query) && holds(key) && holds(value);
  }
};

// Why a kernel cannot run a problem; nothing if it can.
using Objection = const char*;

bool heads_match(const Problem& p) {
  const SymInt heads = p.query.sym_size(-3);
  const SymInt key_heads = p.key.sym_size(-3);
  const SymInt value_heads = p.value.sym_size(-3);
  if (p.enable_gqa) {
    return key_heads > 0 && value_heads > 0 && heads % key_heads == 0 && heads % value_heads == 0;
  }
  const bool broadcasts = compat::kAttentionBroadcasts && heads > 0 && key_heads == 1;
  return key_heads == value_heads && (heads == key_heads || broadcasts);
}

Objection common_objection(const Problem& p) {
  const int64_t rank = p.query.dim();
  const bool is_unbatched = compat::kAttentionBroadcasts && rank == 3;
  if ((!is_unbatched && rank != 4) || p.key.dim() != rank || p.value.dim() != rank) {
    return "query, key and value must be 4-dimensional";
  }
  if (rank == 4 &&
      (p.query.sym_size(0) != p.key.sym_size(0) || p.query.sym_size(0) != p.value.sym_size(0))) {
    return "query, key and value must have the same batch size";
  }
  if (!heads_match(p)) return "the numbers of heads differ";
  if (p.queries() == 0 || p.keys() == 0) return "a sequence is empty";
  return nullptr;
}

bool rows_are_contiguous(const Tensor& tensor) { return tensor.sym_stride(-1) == 1; }

bool mask_rows_are_contiguous(const Problem& p) {
  return !p.mask.defined() || p.mask.dim() == 0 || rows_are_contiguous(p.mask);
}

bool mask_broadcasts(const Problem& p) {
  if (!p.mask.defined()) return true;
  const int64_t rank = p.mask.dim();
  // The mask of unbatched inputs gains leading dimensions, as they do.
  if (p.mask.requires_grad() || rank > 4 || (p.query.dim() == 4 && rank != 2 && rank != 4)) {
    return false;
  }
  const Shape scores = {p.query.dim() == 4 ? p.query.sym_size(0) : 1, p.query.sym_size(-3),
                        p.queries(), p.keys()};
  for (int64_t back = 1; back <= rank; ++back) {
    const SymInt size = p.mask.sym_size(-back);
    if (size.maybe_as_int() != 1 && size != scores[4 - back]) return false;
  }
  return true;
}

// A symbolic size is taken to fit, so that an exported program is not held to the limit.
bool exceeds_grid(const Problem& p) {
  constexpr int64_t kLargestGrid = 65535;
  return p.query.sym_size(0).maybe_as_int() > kLargestGrid ||
         p.query.sym_size(-3).maybe_as_int() > kLargestGrid;
}

constexpr Objection kLargeGrid = "the batch size and the number of heads must be at most 65535";
constexpr Objection kStrided = "the last dimension of each input must have stride 1";
constexpr Objection kBadMask = "attn_mask must be 2D or 4D, broadcast, and need no gradient";
constexpr Objection kUnequalHeads = "key and value must have the same number of heads";
constexpr Objection kUnequalFeatures = "query, key and value must have the same last dimension";
constexpr Objection kOldGpu = "it needs sm80 or newer";
constexpr Objection kFullPrecision = "it takes only float16 and bfloat16";

Objection cpu_flash_objection(const Problem& p) {
  if (!p.has_dtype_in(kFloats)) return "it takes only floating-point dtypes";
  if (p.dropout > 0) return "it has no dropout";
  if (p.key.sym_size(-3) != p.value.sym_size(-3)) return kUnequalHeads;
  if (!mask_broadcasts(p)) return kBadMask;
  if (p.features_differ()) return kUnequalFeatures;
  return p.all(rows_are_contiguous) ? nullptr : kStrided;
}

Objection flash_objection(const Problem& p) {
  if (p.capability < 80) return kOldGpu;
  if (!p.has_dtype_in(kHalves)) return kFullPrecision;
  if (p.mask.defined()) return "it takes no attn_mask";
  if (p.key.sym_size(-3) != p.value.sym_size(-3)) return kUnequalHeads;
  if (p.features_differ()) return kUnequalFeatures;
  if (exceeds_grid(p)) return kLargeGrid;
  if (p.features() > 256) return "the head size must be at most 256";
  const bool little_shared_memory =
      (p.capability >= 86 && p.capability <= 89) || p.capability >= 120;
  if (little_shared_memory && p.trains() && p.features() > 192 &&
      (p.dropout > 0 || p.features() <= 224)) {
    return "this GPU cannot train with that head size";
  }
  if (p.is_causal && p.queries() != p.keys()) return "is_causal needs sequences of equal length";
  return p.all(rows_are_contiguous) || p.features() == 1 ? nullptr : kStrided;
}

bool rows_start_aligned(const Tensor& tensor) {
  constexpr int64_t kBytes = 16;
  const auto aligned = [&](const SymInt& elements) {
    return elements.maybe_as_int().value_or(0) * tensor.element_size() % kBytes == 0;
  };
  for (int64_t dim = 0; dim < tensor.dim() - 1; ++dim) {
    if (tensor.sym_size(dim).maybe_as_int() > 1 && !aligned(tensor.sym_stride(dim))) return false;
  }
  return aligned(tensor.sym_storage_offset());
}

Objection efficient_objection(const Problem& p) {
  const bool ampere = p.capability >= 80;
  if (!p.has_dtype_in(Dtypes(c10::kFloat) | (ampere ? kHalves : c10::kHalf))) {
    return "it does not take this dtype on this GPU";
  }
  if (p.key.sym_size(-3) != p.value.sym_size(-3)) return kUnequalHeads;
  if (!compat::kEfficientAttentionGroups && p.query.sym_size(-3) != p.key.sym_size(-3)) {
    return "it takes no grouped queries";
  }
  const bool half = p.query.scalar_type() != c10::kFloat;
  const int64_t multiple = half && p.capability >= 70 ? 8 : ampere ? 4 : 1;
  if (p.features() != p.key.sym_size(-1) || p.features() == 0 || p.value_features() == 0 ||
      p.features() % multiple != 0 || p.value_features() % multiple != 0) {
    return "the head size must be a multiple of 16 bytes";
  }
  if (!p.all(rows_are_contiguous) || !mask_rows_are_contiguous(p)) return kStrided;
  if (ampere && !p.all(rows_start_aligned)) return "each row must start at a multiple of 16 bytes";
  return nullptr;
}

bool cudnn_takes_head_size(const Problem& p) {
  const SymInt size = p.features();
  const SymInt value_size = p.value_features();
  if (size % 8 != 0 || value_size % 8 != 0) return false;
  if (size <= 128 && value_size <= 128) return true;
  const bool is_within_256 = size <= 256 && value_size <= 256;
  const bool is_latent = compat::kCudnnTakesLatentHeads && size == 192 && value_size == 128;
  if (p.capability != 90 && p.capability / 10 != 10) return false;
  if (!compat::kCudnnListsLargeHeads) return p.capability == 90 ? is_within_256 : is_latent;
  return p.trains() ? is_latent || (size == 256 && value_size == 256) : is_within_256;
}

Objection cudnn_objection(const Problem& p) {
  const at::Context& flags = at::globalContext();
  if (p.capability < 80) return kOldGpu;
  if (!p.has_dtype_in(kHalves)) return kFullPrecision;
  if (flags.deterministicAlgorithms() && !flags.deterministicAlgorithmsWarnOnly()) {
    return "it is not deterministic";
  }
  if (!mask_broadcasts(p)) return kBadMask;
  if (compat::kCudnnLimitsDropout && p.dropout * 16 != std::floor(p.dropout * 16)) {
    return "dropout must be a multiple of 1/16";
  }
  if (exceeds_grid(p)) return kLargeGrid;
  if (!cudnn_takes_head_size(p)) return "it does not take this head size";
  if (p.keys() == 1 || (p.dropout != 0 && p.queries() == 1)) return "a sequence has length 1";
  return p.all(rows_are_contiguous) && mask_rows_are_contiguous(p) ? nullptr : kStrided;
}

struct Kernel {
  SDPBackend backend;
  const char* name;
  bool (at::Context::*enabled)() const;
  Objection (*objection)(const Problem&);  // none for the kernel that takes everything
};

constexpr Kernel kMath = {SDPBackend::math, "math", &at::Context::userEnabledMathSDP, nullptr};
constexpr Kernel kCpuFlash = {SDPBackend::flash_attention, "flash",
                              &at::Context::userEnabledFlashSDP, cpu_flash_objection};
constexpr std::array<Kernel, 4> kOnCuda = {{
    {SDPBackend::cudnn_attention, "cuDNN", &at::Context::userEnabledCuDNNSDP, cudnn_objection},
    {SDPBackend::flash_attention, "flash", &at::Context::userEnabledFlashSDP, flash_objection},
    {SDPBackend::efficient_attention, "memory-efficient", &at::Context::userEnabledMemEfficientSDP,
     efficient_objection},
    kMath,
}};

using Kernels = c10::SmallVector<Kernel, 4>;

using Priorities = std::vector<int64_t>;

Priorities priorities_of(std::initializer_list<SDPBackend> backends) {
  Priorities order;
  for (const SDPBackend backend : backends) order.push_back(static_cast<int64_t>(backend));
  order.push_back(static_cast<int64_t>(SDPBackend::overrideable));
  return order;
}

// libtorch replaces its initial order when attention first runs on a GPU that prefers cuDNN.
Priorities default_order(bool cudnn_first) {
  using enum SDPBackend;
  return cudnn_first ? priorities_of({cudnn_attention, flash_attention, efficient_attention, math})
                     : priorities_of({flash_attention, efficient_attention, math, cudnn_attention});
}

bool prefers_cudnn(int capability) {
  return compat::kPrefersCudnnAttention && capability >= 90 && capability < 110 &&
         c10::utils::check_env("TORCH_CUDNN_SDPA_DEPRIORITIZED") != true;
}

Priorities global_order() {
  Priorities order;
  for (const auto each : at::globalContext().sDPPriorityOrder()) {
    order.push_back(static_cast<int64_t>(each));
  }
  return order;
}

// How many modes have put cuDNN first in the global order.
std::atomic<int> holders = 0;

// Modes for different GPUs may be open at once, so each takes its own default.
Priorities order_for(int capability) {
  const Priorities order = global_order();
  return order == default_order(holders > 0) ? default_order(prefers_cudnn(capability)) : order;
}

Kernels by_priority(Target target) {
  if (!target.device.is_cuda()) return {kCpuFlash, kMath};
  Kernels kernels;
  for (const int64_t backend : order_for(target.capability)) {
    const auto* kernel =
        std::ranges::find(kOnCuda, static_cast<SDPBackend>(backend), &Kernel::backend);
    if (kernel != kOnCuda.end()) kernels.push_back(*kernel);
  }
  return kernels;
}

Objection objection_of(const Kernel& kernel, const Problem& problem) {
  if (!(at::globalContext().*kernel.enabled)()) return "it is disabled";
  if (kernel.objection == nullptr) return nullptr;
  const Objection common = common_objection(problem);
  return common != nullptr ? common : kernel.objection(problem);
}

Results fused_sdp_choice(const Call& call) {
  const SDPBackend backend = choose_attention_backend(
      {call.tensor("query"), call.tensor("key"), call.tensor("value"), call.tensor("attn_mask"),
       call.real("dropout_p"), call.flag("is_causal"), call.flag("enable_gqa")},
      {call.device(), call.capability()});
  return {c10::Scalar(static_cast<int64_t>(backend))};
}

const Rules kAttentionBackendRules = {
    {"_fused_sdp_choice", fused_sdp_choice, {.uncacheable = true}}};

}  // namespace

std::shared_ptr<void> hold_default_attention_order(int capability) {
  const auto replace_default = [](bool cudnn_first) {
    if (global_order() != default_order(!cudnn_first)) return false;
    at::globalContext().setSDPPriorityOrder(default_order(cudnn_first));
    return true;
  };
  if (!prefers_cudnn(capability) || (holders == 0 && !replace_default(true))) return nullptr;
  ++holders;
  return {&holders, [replace_default](void* /*counter*/) {
            if (--holders == 0) replace_default(false);
          }};
}

SDPBackend choose_attention_backend(const AttentionInputs& inputs, Target target) {
  const Problem problem{inputs, target.capability};
  const Kernels kernels = by_priority(target);
  for (const Kernel& kernel : kernels) {
    if (objection_of(kernel, problem) == nullptr) return kernel.backend;
  }
  std::string reasons;
  for (const Kernel& kernel : kernels) {
    reasons += c10::str("\n  ", kernel.name, ": ", objection_of(kernel, problem));
  }
  C10_THROW_ERROR(Error, c10::str("scaled_dot_product_attention: No available kernel on ",
                                  target.device, ".", reasons));
}

}  // namespace fake_tensor::meta
