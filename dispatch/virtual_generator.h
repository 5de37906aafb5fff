// CUDA generators that keep a seed and an offset, and draw nothing.
#pragma once

#include <ATen/core/Generator.h>

namespace fake_tensor::dispatch {

at::Generator new_virtual_generator(c10::Device device);
const at::Generator& default_virtual_generator(c10::Device device);

}  // namespace fake_tensor::dispatch
