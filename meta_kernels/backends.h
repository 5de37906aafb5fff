// libtorch's process-wide choices of backend. They stand apart because their headers are heavy.
#pragma once

#include "meta_kernels/call.h"

namespace fake_tensor::meta {

// The call's own `cudnn_enabled` if it has one, else the global flag.
bool cudnn_enabled(const Call& call);

struct Convolution;

// The layout of a 2D or 3D convolution on the CPU. The backend, which decides it, depends on the
// processor and on the build.
MemoryFormat cpu_convolution_format(const Convolution& convolution);

}  // namespace fake_tensor::meta
