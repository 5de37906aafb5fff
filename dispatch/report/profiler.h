// Says what takes a machine's memory and its time. It records nothing until it is started.
#pragma once

#include "dispatch/device/machine.h"
#include "dispatch/report/host_memory.h"
#include "dispatch/report/memory_holders.h"
#include "dispatch/report/timeline.h"

namespace fake_tensor::dispatch {

class Profiler final : public Observer, public BlockObserver {
 public:
  // The window of the whole profile.
  static constexpr int kWholeRun = 0;

  explicit Profiler(Machine& machine);

  void start();
  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

  void before_ledgers(const Event& event) override;
  void on_call(const Event& event) override;
  void on_block(c10::DeviceIndex device, const void* block, int64_t change, int64_t allocated,
                int64_t reserved) override;
  void on_refusal(c10::DeviceIndex device) override { take_recent_peak(device); }

  // For what only the host knows, such as an optimizer's state.
  void classify(const at::Tensor& tensor, PeakMemory::Category category);

  // Starts the profile, if need be.
  int open_window();
  // Gives the highest of the devices' peaks, or that of one.
  PeakMemory close_window(int window, std::optional<int> device = std::nullopt);
  PeakMemory peak(int device);

  // The most that a request has left allocated since the last call, or since one was refused.
  int64_t take_recent_peak(int device) { return recent_peaks_.at(device).exchange(0); }

  // Notes that a training step ends now, or that the last one has lasted until now.
  void end_step(bool extends_last);
  int64_t steps() const { return steps_; }
  // The median of the latest ones, without modules. The first counts only if it is the only one.
  std::optional<TimeEstimate> typical_step();

  // The oldest GPUs that compute in the dtypes which were used, such as 89 for float8.
  std::atomic<int> capability_needed = 0;
  Clock& clock;
  Timeline timeline;
  HostMemoryLedger host_memory;

 private:
  MemoryHolders::Holder* holder_of(FakeStorage* storage);
  void open(int window);
  void classify_call(const Event& event, Site site, uint64_t births_before);
  const char* module_in_backward(const char* running);

  Machine& machine_;
  std::atomic<bool> is_on_ = false;
  std::atomic<int> windows_ = kWholeRun;
  std::array<std::atomic<int64_t>, kMaxDevices> recent_peaks_{};
  std::atomic<int64_t> steps_ = 0;
  SpinLock lock_;  // protects the members below
  std::deque<TimeEstimate> step_ends_;
  std::vector<MemoryHolders> devices_;
  std::array<int64_t, kMaxDevices> reserved_{};
  // The modules that made the latest autograd nodes, by the nodes' sequence numbers.
  std::vector<std::pair<uint64_t, const char*>> node_modules_;
};

}  // namespace fake_tensor::dispatch
