// The scratch memory of the fused attention kernels.
#pragma once

#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

// The sizes of a call. Packed sequences count as one long one.
struct AttentionSizes {
  int64_t batch;
  int64_t heads;
  int64_t key_heads;
  int64_t queries;
  int64_t keys;
  int64_t features;
  int64_t value_features;
  bool heads_first;  // in the order of the arguments' dimensions
};

void flash_attention(const Call& call, Scratch& scratch, const AttentionSizes& sizes);
void flash_attention_backward(const Call& call, Scratch& scratch, const AttentionSizes& sizes);
void efficient_attention(const Call& call, Scratch& scratch, const AttentionSizes& sizes);
void efficient_attention_backward(const Call& call, Scratch& scratch, const AttentionSizes& sizes);
void cudnn_attention(const Call& call, Scratch& scratch, const AttentionSizes& sizes);
void cudnn_attention_backward(const Call& call, Scratch& scratch, const AttentionSizes& sizes);

}  // namespace fake_tensor::meta::cuda
