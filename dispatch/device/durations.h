// Estimates of how long a GPU takes, in seconds. docs/reference/time.md has the method and its
// errors.
#pragma once

#include "dispatch/core/observer.h"
#include "dispatch/device/profiles.h"
#include "meta_kernels/cost.h"

namespace fake_tensor::dispatch {

// The longer of the two times, blended where they are close.
double kernel_seconds(double computing, double accessing);

double least_seconds(meta::KernelClass kernel);

struct KernelTime {
  double seconds() const;

  meta::KernelClass kernel;
  const Plan* plan;
  double flops;
  double at_peak;  // the seconds of those FLOPs at the data sheet's rate
  // If the kernel reached the GPU's rates.
  double computing;
  double accessing;
  bool is_on_tensor_cores;
};

// Nothing for a call that launches no kernel.
std::optional<KernelTime> kernel_time(const Event& event, const GpuProfile& gpu);

double copy_time(int64_t bytes, bool between_gpus, const Rates& rates);
// `bytes` are those that one rank sends.
double collective_time(int64_t bytes, const meta::Traits& traits, Group group, const Rates& rates,
                       double network_gigabits);

}  // namespace fake_tensor::dispatch
