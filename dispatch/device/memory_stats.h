// The figures of torch.cuda.memory_stats.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <array>
#include <cstdint>
#include <map>

namespace fake_tensor::dispatch {

enum SizeClass : uint8_t { kLarge, kSmall, kBothSizes };

// One quantity over time. It keeps only what cannot be worked out when somebody asks.
class Tally {
 public:
  struct Figures {
    int64_t current = 0;
    int64_t peak = 0;
    uint64_t allocated = 0;
    uint64_t freed = 0;
  };

  void increase(SizeClass size, int64_t amount) {
    current_[size] += amount;
    increases_[size] += amount;
    if (current_[size] > peak_[size]) peak_[size] = current_[size];
    if (total() > peak_[kBothSizes]) peak_[kBothSizes] = total();
  }
  void decrease(SizeClass size, int64_t amount) { current_[size] -= amount; }
  void change(SizeClass size, int64_t amount) {
    amount > 0 ? increase(size, amount) : decrease(size, -amount);
  }

  int64_t total() const { return current_[kLarge] + current_[kSmall]; }

  Figures figures(SizeClass size) const {
    const auto in = [size](const auto& both) {
      return size == kBothSizes ? both[kLarge] + both[kSmall] : both[size];
    };
    return {in(current_), peak_[size], in(increases_), in(increases_) + in(start_)-in(current_)};
  }

  void reset_peaks() { peak_ = {current_[kLarge], current_[kSmall], total()}; }
  void reset_totals() {
    increases_ = {};
    start_ = current_;
  }

 private:
  std::array<int64_t, 2> current_{};
  std::array<uint64_t, 2> increases_{};
  std::array<int64_t, 3> peak_{};
  std::array<int64_t, 2> start_{};  // the amounts when the totals were reset
};

struct MemoryStats {
  enum Metric : uint8_t {
    kAllocation,
    kAllocatedBytes,
    kRequestedBytes,
    kSegment,
    kReservedBytes,
    kInactiveSplit,
    kInactiveSplitBytes,
    kOversizeAllocations,
    kOversizeSegments,
    kMetrics,
  };

  std::array<Tally, kMetrics> tallies{};
  std::map<int64_t, Tally> reserved_by_private_pool;
  int64_t early_refusals = 0;                       // under throw_on_cudamalloc_oom
  c10::CachingDeviceAllocator::DeviceStats counts;  // only its plain numbers are kept here
};

}  // namespace fake_tensor::dispatch
