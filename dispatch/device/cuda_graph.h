// What a CUDA graph does to values, and what its capture forbids.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "dispatch/device/clock.h"

namespace fake_tensor::dispatch {

// A captured kernel does not run until a replay, and then reads whatever its inputs hold by that
// time. So all that it writes is unknown, after the capture and again after each replay. A mode
// that computes values runs the kernels in each replay instead.
class CudaGraph : public std::enable_shared_from_this<CudaGraph> {
 public:
  CudaGraph() = default;
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() { release_pools(); }

  // Captures the calls of this thread, whose memory comes from `pool`, or else from a new one.
  void begin_capture(c10::MempoolId_t pool);
  void end_capture();
  // Null unless this thread is capturing one.
  static CudaGraph* being_captured();
  void add(std::function<void()> kernel) { kernels_.push_back(std::move(kernel)); }

  void replay();
  // Makes it ready for another capture.
  void reset();

  // The graph keeps their memory. The first is that of the capture.
  const std::vector<c10::MempoolId_t>& pools() const;
  void retain_pool(c10::MempoolId_t pool);

 private:
  void release_pools();

  friend struct GraphCapture;
  struct Write {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const Plan* writer;
  };

  absl::flat_hash_map<const FakeStorage*, Write> writes_;
  std::vector<std::function<void()>> kernels_;
  std::shared_ptr<Mode> mode_;  // null before the capture
  c10::DeviceIndex device_ = 0;
  std::vector<c10::MempoolId_t> pools_;
  Clock::Totals time_;
};

// Hands each call to the graph that its thread is capturing.
struct GraphCapture final : Observer {
  void on_call(const Event& event) override;
};

// Throws CUDA's error if this thread is capturing. `wait` says what would block.
void check_not_capturing(std::string_view wait);

}  // namespace fake_tensor::dispatch
