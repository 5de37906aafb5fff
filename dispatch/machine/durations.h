// Estimates of how long a GPU takes, in seconds. docs/time.md has the method and its errors.
#pragma once

#include "dispatch/core/observer.h"
#include "dispatch/machine/profiles.h"
#include "meta_kernels/cost.h"

namespace fake_tensor::dispatch {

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
