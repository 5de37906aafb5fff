// The settings that let products of float32 use fewer bits.
#pragma once

#include <array>
#include <cstdint>

namespace fake_tensor::compat {

// Whether cuBLAS, or else cuDNN, may round its float32 operands to TF32.
bool allows_tf32(bool in_convolution);

// Those of oneDNN's products, convolutions and RNNs.
using Precisions = std::array<uint8_t, 3>;
Precisions onednn_precisions();

// From now on libtorch takes them from `in_use`, unless that gives null.
void redirect_onednn_precisions(const Precisions* (*in_use)());

}  // namespace fake_tensor::compat
