// What is known of a GPU beyond the members of `Gpu`.
#pragma once

#include "fake_tensor/gpu.h"

namespace fake_tensor {

// The clocks, the bus and the cache are nominal. Libraries choose between implementations by them.
struct GpuProfile {
  const char* key;
  const char* name;
  int capability;
  int64_t mebibytes;  // what CUDA can use, which is less than the card's nominal size
  int multiprocessors;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
  int l2_mebibytes;
};

struct Multiprocessor {
  int first_capability;
  int threads;
  int shared_kibibytes;
};

// The profile of the card with this GPU's name, or else the A100's.
const GpuProfile& profile_of(const Gpu& gpu);
const Multiprocessor& multiprocessor_of(const Gpu& gpu);

}  // namespace fake_tensor
