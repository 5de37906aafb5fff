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
// Whether cuBLAS's workspaces stay allocated by default. Otherwise each call takes its own.
inline constexpr bool kKeepsWorkspaces = kTorchMinor < 16;
// Whether the allocator reads PYTORCH_ALLOC_CONF, besides PYTORCH_CUDA_ALLOC_CONF.
inline constexpr bool kReadsGenericAllocConf = kTorchMinor >= 10;

}  // namespace fake_tensor::compat
