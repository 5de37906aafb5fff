// The release of torch that the library is built against.
#pragma once

#include <torch/version.h>

namespace fake_tensor::compat {

inline constexpr int kTorchMinor = TORCH_VERSION_MINOR;
static_assert(TORCH_VERSION_MAJOR == 2 && kTorchMinor >= 9 && kTorchMinor <= 16,
              "fake_tensor supports torch 2.9 to 2.16, and this is " TORCH_VERSION);

// Some composite kernels take another path for a tensor subclass.
inline constexpr bool kFakeCountsAsSubclass = kTorchMinor >= 16;
// Whether a storage hears when its read-only pointer is taken.
inline constexpr bool kHooksConstPointers = kTorchMinor >= 16;
// Whether the allocator reads PYTORCH_ALLOC_CONF, besides PYTORCH_CUDA_ALLOC_CONF.
inline constexpr bool kReadsGenericAllocConf = kTorchMinor >= 10;
// Whether libtorch checks a product's scales against their recipes without a device.
inline constexpr bool kChecksScalingRecipes = kTorchMinor >= 14;

// What follows is how each release behaves on CUDA, as its own host code shows on the null driver.

// Whether cuBLAS's workspaces stay allocated by default. Otherwise each call takes its own.
inline constexpr bool kKeepsWorkspaces = kTorchMinor < 15;
// Whether cuBLASLt uses the workspace that cuBLAS keeps. Otherwise it keeps another.
inline constexpr bool kSharesWorkspaces = kTorchMinor >= 12;

// Whether attention tries cuDNN first on Hopper and Blackwell.
inline constexpr bool kPrefersCudnnAttention = kTorchMinor >= 11;
// Whether cuDNN's attention wants a dropout that is a multiple of 1/16.
inline constexpr bool kCudnnLimitsDropout = kTorchMinor >= 12;
// Whether heads of more than 128 features get cuDNN on Blackwell, and train with it only at two
// sizes. Before that, Hopper took any size up to 256.
inline constexpr bool kCudnnListsLargeHeads = kTorchMinor >= 14;
// Whether Blackwell takes queries of 192 features with values of 128, the one exception till then.
inline constexpr bool kCudnnTakesLatentHeads = kTorchMinor >= 11;
// Whether fused attention takes inputs with no batch, and one key head without `enable_gqa`.
inline constexpr bool kAttentionBroadcasts = kTorchMinor >= 14;
// Whether memory-efficient attention takes grouped queries.
inline constexpr bool kEfficientAttentionGroups = kTorchMinor >= 14;

// Whether cuDNN takes a contiguous 3D convolution in half precision, with more than one tap.
inline constexpr bool kCudnnTakesHalfVolumes = kTorchMinor >= 10;
// Whether group_norm keeps a channels-last layout.
inline constexpr bool kGroupNormKeepsLayout = kTorchMinor >= 15;
// Whether multinomial sets aside one more copy of its weights, to sample with replacement.
inline constexpr bool kMultinomialCopiesWeights = kTorchMinor < 15;
// Whether multinomial takes more than 2^24 categories.
inline constexpr bool kMultinomialTakesAnyNumber = kTorchMinor >= 16;
// Whether a reduced mse_loss or smooth_l1_loss keeps a storage of its input's size.
inline constexpr bool kLossKeepsLargeStorage = kTorchMinor < 16;

}  // namespace fake_tensor::compat
