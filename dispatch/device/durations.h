// Estimates of how long a GPU takes, in seconds. docs/reference/time.md has the method and its
// errors.
#pragma once

#include "dispatch/core/observer.h"
#include "dispatch/device/profiles.h"
#include "meta_kernels/cost.h"

namespace fake_tensor::dispatch {

// A launch, and the longer of the two times, blended where they are close.
double kernel_seconds(double computing, double accessing);

struct KernelTime {
  double seconds() const;

  meta::KernelClass kernel;
  double flops;
  // If the kernel reached the GPU's rates.
  double computing;
  double accessing;
};

// Nothing for a call that launches no kernel.
std::optional<KernelTime> kernel_time(const Event& event, const GpuProfile& gpu);

double copy_time(int64_t bytes, bool between_gpus, const Rates& rates);
// `bytes` are those that one rank sends.
double collective_time(int64_t bytes, meta::Traffic traffic, Group group, const Rates& rates);

}  // namespace fake_tensor::dispatch
