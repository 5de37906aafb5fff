// The sizes past which CUDA's kernels refuse a call, mostly because they count in 32 bits.
#pragma once

#include "meta_kernels/call.h"

namespace fake_tensor::meta::cuda {

// Throws for a call that is too large. It gets the first result, and plain sizes.
using LimitCheck = void (*)(const Call& call, const Tensor& result);

// Takes an operator's name, such as "mm". Null for one that has no limit.
LimitCheck limits_of(std::string_view name);

}  // namespace fake_tensor::meta::cuda
