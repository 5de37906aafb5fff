// The estimated time of a machine. The host queues work, and each stream runs its own in order.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <c10/core/Stream.h>

#include "dispatch/device/durations.h"
#include "fake_tensor/ledgers.h"

namespace fake_tensor::dispatch {

class Clock {
 public:
  explicit Clock(const Gpu& gpu) : gpu_(profile_of(gpu)) {}

  // `module` may be null.
  void on_call(const Event& event, const char* module);
  void on_transfer(const Transfer& transfer);
  // One that `overlaps` runs beside the backward pass, which is then waited for.
  void on_collective(c10::Device device, int64_t bytes, meta::Traffic traffic, Group group,
                     bool overlaps);

  // When the work queued so far will have ended, on any stream.
  double now() const { return latest_.load(std::memory_order_relaxed); }

  // The time of an event on this stream, and a stream's wait for one.
  double record(c10::Stream stream);
  void wait(c10::Stream stream, double time);
  void block_host(double time);

  // When a kernel that is queued on this GPU now could start.
  double ready(c10::Device device);
  // Holds the GPU's current stream until another rank is ready too.
  void wait_for_rank(c10::Device device, double time);
  // The GPU, start and end of the first 100,000 such waits.
  std::vector<std::tuple<int, double, double>> waits_for_ranks();

  TimeEstimate estimate(bool with_modules = true);

  // While this has a value it gets every kernel, for fitting the model.
  std::optional<std::vector<KernelTime>> kernels;

 private:
  // Queues work on the current stream of a device, or on this one. Gives its end.
  double queue(c10::Device device, double seconds,
               std::optional<c10::StreamId> stream = std::nullopt);

  const GpuProfile& gpu_;
  std::atomic<double> latest_ = 0;
  SpinLock lock_;  // protects the members below
  double host_ = 0;
  absl::flat_hash_map<std::pair<c10::DeviceIndex, c10::StreamId>, double> streams_;
  double overlapped_ = 0;  // the end of the collectives that nothing has waited for
  std::vector<std::tuple<int, double, double>> waits_;
  double flops_ = 0;
  int64_t bytes_communicated_ = 0;
  absl::flat_hash_map<const char*, double> modules_;
};

}  // namespace fake_tensor::dispatch
