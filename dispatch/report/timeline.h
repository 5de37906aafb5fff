// Memory and transfers over time, for a trace. It records nothing until it is started.
#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "dispatch/core/locks.h"
#include "fake_tensor/ledgers.h"

namespace fake_tensor::dispatch {

class Timeline {
 public:
  struct Sample {
    double microseconds;
    int64_t allocated;
    int64_t reserved;
    PeakMemory::Categories categories;
  };

  // Replaces each `stride` samples from `first` on with their lowest and their highest.
  static void thin(std::vector<Sample>& samples, size_t first, size_t stride);

  void start() { on_ = true; }
  bool is_on() const { return on_.load(std::memory_order_relaxed); }

  void add(c10::DeviceIndex device, const Sample& sample);
  void add_transfer(double microseconds, size_t row, int64_t bytes);

  // A long run keeps only its highs and lows.
  std::vector<Sample> samples(int device);
  // Microseconds, row in the ledger of transfers, and bytes. Only the first 100,000.
  using Event = std::tuple<double, size_t, int64_t>;
  std::vector<Event> events();

  // Each change of a GPU's reserved bytes, with the seconds of the host's monotonic clock. It is
  // recorded even before `start`, and tells what a process held while another ran.
  using Reserved = std::tuple<double, int, int64_t>;
  void add_reserved(int device, int64_t bytes);
  std::vector<Reserved> reserved();

 private:
  struct Series {
    std::vector<Sample> samples;
    size_t settled = 0;  // those before this are thinned already
    size_t stride = 2;   // this many changes become two samples
  };

  std::atomic<bool> on_ = false;
  SpinLock mutex_;  // protects the members below
  std::map<int, Series> series_;
  std::vector<Event> events_;
  std::vector<Reserved> reserved_;
};

}  // namespace fake_tensor::dispatch
