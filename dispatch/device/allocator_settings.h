// The environment variables that change what PyTorch's CUDA allocator reserves.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace fake_tensor::dispatch {

inline constexpr int64_t kMiB = int64_t{1} << 20;

struct AllocatorSettings {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  // Reads the environment, as PyTorch does when it first uses a GPU.
  explicit AllocatorSettings(int capability);

  // Takes the form of PYTORCH_ALLOC_CONF. It throws for a bad value, and then changes nothing, and
  // warns of an option that matters and is not modelled.
  void parse(std::string_view options);

  std::string text;
  bool expandable_segments = false;
  int64_t large_segment = 20 * kMiB;  // what requests of 1 to 10 MiB share
  int64_t max_split_size = kUnlimited;
  int64_t max_non_split_rounding = 20 * kMiB;

  int64_t blas_workspace;
  int64_t blas_lt_workspace = kMiB;
  // Or else each call takes its own.
  bool keeps_workspaces;
};

}  // namespace fake_tensor::dispatch
