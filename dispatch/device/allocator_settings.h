// The environment variables that change what PyTorch's CUDA allocator reserves.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace fake_tensor::dispatch {

inline constexpr int64_t kMiB = int64_t{1} << 20;

struct AllocatorSettings {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  // Reads the environment, as PyTorch does when it first uses a GPU.
  AllocatorSettings(int capability, int64_t capacity);

  // Takes the form of PYTORCH_ALLOC_CONF. It throws for an unknown option or a bad value, and then
  // changes nothing.
  void parse(std::string_view options);

  // What a request takes of a segment.
  int64_t rounded(int64_t bytes) const {
    constexpr int64_t kGranule = 512;
    const int64_t step = divisions ? std::max(division_of(bytes), kGranule) : kGranule;
    return (bytes + step - 1) & -step;
  }

  std::string text;
  bool expandable_segments = false;
  int64_t expandable_reserve;         // the addresses that one expandable segment spans
  int64_t large_segment = 20 * kMiB;  // what requests of 1 to 10 MiB share
  int64_t max_split_size = kUnlimited;
  int64_t max_non_split_rounding = 20 * kMiB;
  // Into how many steps sizes are rounded between two powers of two, from 1 MiB to 64 GiB.
  std::optional<std::array<int64_t, 16>> divisions;
  double garbage_threshold = 0;  // of the allowed memory
  double memory_fraction = 1;
  bool throws_before_retry = false;
  // An option that changes what a real run reserves, in a way that only a driver knows.
  std::string not_modelled;

  int64_t blas_workspace;
  int64_t blas_lt_workspace = kMiB;
  // Or else each call takes its own.
  bool keeps_workspaces;

 private:
  int64_t division_of(int64_t bytes) const;
  void set(const std::string& option, const std::string& value);

  int64_t capacity_;
};

}  // namespace fake_tensor::dispatch
