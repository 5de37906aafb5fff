// The virtual CUDA machine as libtorch's C++ sees it.
#pragma once

#include <ATen/core/Generator.h>

#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {

bool has_working_gpu();

// The device that an index means, with -1 for the current one. Refuses an index as CUDA does.
c10::Device resolve_cuda_device(c10::DeviceIndex index, const Mode& mode);

// A CUDA generator that keeps a seed and an offset, and draws nothing.
at::Generator new_virtual_generator(c10::Device device, uint64_t seed = c10::default_rng_seed_val);

// Marks a draw. A real kernel moves the offset by an amount that depends on its launch.
void advance_virtual_generator(const at::Generator& generator);

}  // namespace fake_tensor::dispatch
