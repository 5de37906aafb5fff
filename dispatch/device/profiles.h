// What is known of a GPU beyond the members of `Gpu`.
#pragma once

#include <optional>
#include <span>

#include "fake_tensor/gpu.h"

namespace fake_tensor {

// What large kernels sustain. docs/reference/time.md says which of these were measured.
struct Rates {
  double half_teraflops;  // on the tensor cores, with sums in float32
  double float_teraflops;
  double memory_gigabytes;  // each second, as are the next
  double link_gigabytes;    // to a GPU of the same node
  double network_gigabits;  // between nodes, for each GPU of its usual cluster
  // The share of the tensor cores' rate that is left at the limit of power, if the first is for
  // short bursts.
  double sustained = 1;
  // What the host takes for a plain kernel of eager PyTorch, which limits a model of small ones.
  double launch_seconds = 15e-6;
};

// The clocks, the bus and the cache are nominal. Libraries choose between implementations by them.
struct GpuProfile {
  const char* key;
  const char* name;
  const char* other_words;  // that people call it by
  int capability;
  int64_t mebibytes;  // what CUDA can use, which is less than the card's nominal size
  int multiprocessors;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
  int l2_mebibytes;
  Rates rates;
};

struct Multiprocessor {
  int first_capability;
  int threads;
  int shared_kibibytes;
};

std::span<const GpuProfile> all_profiles();

// The one that was measured, else that of the card with this GPU's name, or else the A100's.
const GpuProfile& profile_of(const Gpu& gpu);
const Multiprocessor& multiprocessor_of(const Gpu& gpu);

// In gigabits a second, as Options::network describes. Refuses a text that is no rate.
double network_of(const Gpu& gpu, const std::string& network);

// The bytes in a size such as "24GB" or "512 MiB". As on a card's label, GB stands for GiB.
std::optional<int64_t> parse_size(std::string_view text);

}  // namespace fake_tensor
