// What cuDNN's recurrent networks are made of.
#pragma once

#include "meta_kernels/spec.h"

namespace fake_tensor::meta {

// Numbered as `_cudnn_rnn` takes them.
enum class RnnMode : uint8_t { kRelu, kTanh, kLstm, kGru };

struct Rnn {
  RnnMode mode;
  SymInt input_size;
  SymInt hidden_size;
  SymInt proj_size;  // 0 for no projection
  int64_t layers;
  int64_t directions;

  int64_t gates() const { return mode == RnnMode::kLstm ? 4 : mode == RnnMode::kGru ? 3 : 1; }
  SymInt output_size() const { return proj_size == 0 ? hidden_size : proj_size; }
  SymInt layer_input_size(int64_t layer) const {
    return layer == 0 ? input_size : output_size() * directions;
  }

  // The elements in cuDNN's one buffer of weights, which has room for biases whether used or not.
  SymInt flat_weight_size() const {
    SymInt size = 0;
    for (int64_t layer = 0; layer < layers; ++layer) {
      size += hidden_size * (gates() * (layer_input_size(layer) + output_size() + 2) + proj_size);
    }
    return size * directions;
  }
};

}  // namespace fake_tensor::meta
