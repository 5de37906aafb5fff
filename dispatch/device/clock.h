// The estimated time of a machine. The host queues work, and each stream runs its own in order.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <c10/core/Stream.h>

#include <deque>

#include "dispatch/device/durations.h"
#include "fake_tensor/ledgers.h"

namespace fake_tensor::dispatch {

class Clock {
 public:
  // What some work took. That of a CUDA graph is added again for each replay.
  struct Totals {
    double seconds = 0;
    double flops = 0;
    double seconds_at_peak = 0;  // of those FLOPs, at the data sheet's rate
    int64_t bytes_communicated = 0;
    // By TimeEstimate::Part. They follow the stream that does the products.
    TimeEstimate::Parts parts{};
    absl::flat_hash_map<const char*, double> modules{};
  };

  // What a backend knows of one of its calls, and when that call runs.
  struct Collective {
    c10::Device device;
    bool is_async;
    double start;
    double end = start;
    double others_ready = 0;
  };

  Clock(const Gpu& gpu, const std::string& network)
      : gpu_(profile_of(gpu)), network_gigabits_(network_of(gpu, network)) {}

  // `module` may be null.
  void on_call(const Event& event, const char* module);
  void on_transfer(const Transfer& transfer);
  // Without an announcement nobody tells of the wait. A call that `may_overlap` then runs beside
  // the backward pass, and any other on the current stream.
  void on_collective(c10::Device device, int64_t bytes, const meta::Traits& traits, Group group,
                     bool may_overlap);

  // For the next collective of this thread.
  std::shared_ptr<Collective> announce(c10::Device device, bool is_async);
  // Holds the current stream until it has ended. DDP does so only after the backward pass.
  void wait(Collective& collective, bool after_backward = false);

  // When the work queued so far will have ended, on any stream.
  double now() const { return latest_.load(std::memory_order_relaxed); }
  double host_time();
  void spend_on_host(double seconds);

  // The time of an event on this stream, and a stream's wait for one.
  double record(c10::Stream stream);
  void wait(c10::Stream stream, double time);
  void block_host(double time);
  // When a kernel that is queued on this GPU now could start.
  double ready(c10::Device device);

  // The work between the first two does not run, and is timed with no launches.
  void begin_graph();
  Totals end_graph();
  void replay(const Totals& graph, c10::Device device);

  // The GPU, start and end of the first 100,000 times that it stood idle for another rank.
  std::vector<std::tuple<int, double, double>> waits_for_ranks();
  TimeEstimate estimate(bool with_modules = true);
  double network_gigabits() const { return network_gigabits_; }

  // Only the host can tell an optimizer's kernels from those of a forward pass.
  std::atomic<bool> in_optimizer = false;
  // While this has a value it gets every kernel, for fitting the model.
  std::optional<std::vector<KernelTime>> kernels;

 private:
  using StreamKey = std::pair<c10::DeviceIndex, int64_t>;
  using Spans = std::deque<std::pair<double, double>>;  // the latest few
  struct State {
    double host = 0;
    absl::flat_hash_map<StreamKey, double> streams{};  // the end of each one's work
    absl::flat_hash_map<StreamKey, double> groups{};   // likewise
    double after_backward = 0;  // the end of the collectives that nothing has waited for
    Spans communicating{};
    Spans waiting_for_ranks{};
    Totals totals{};  // whose `seconds` is the time up to which its parts account
  };

  // The caller of these holds the lock.
  double& stream_end(c10::Device device);
  double earliest_start(c10::Device device);
  void launched(double end, double launches = 1);
  double run(c10::Device device, double seconds, double launches = 1);
  void account_for_idling(Totals& totals, double until, bool waits_for_host);
  void wait_for_others(Collective& collective);

  const GpuProfile& gpu_;
  const double network_gigabits_;
  std::atomic<double> latest_ = 0;
  SpinLock lock_;  // protects the members below
  State state_;
  std::vector<std::pair<State, double>> outside_graphs_;  // each with its `latest_`
  std::optional<StreamKey> main_;                         // the stream of the latest product
  double tensor_core_seconds_ = 0;
  std::deque<double> queued_;  // the ends of the latest launches
  std::vector<std::tuple<int, double, double>> waits_;
};

}  // namespace fake_tensor::dispatch
