// What torch.cuda.memory._record_memory_history keeps: the allocators' actions, and where the
// program stood at each. It records nothing until it is started.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <deque>
#include <map>
#include <span>

#include "dispatch/core/locks.h"

namespace fake_tensor::dispatch {

class MemoryHistory {
 public:
  using Stack = std::shared_ptr<c10::GatheredContext>;

  struct Entry {
    std::string_view action;  // as PyTorch names it
    uint64_t address = 0;     // for "oom", the bytes that were free
    int64_t size = 0;
    c10::StreamId stream = 0;
    int64_t microseconds = 0;
    Stack stack{};
    std::string metadata{};
  };

  // Each level takes stacks wherever the one before it does.
  enum class Stacks : uint8_t { kNone, kOfLiveBlocks, kOfAllocations, kOfFrees };

  struct Settings {
    size_t max_entries = 0;  // for each device. Older ones are dropped.
    Stacks stacks = Stacks::kNone;
    Stack (*gather)() = nullptr;
    std::vector<std::string> skipped_actions{};
  };

  struct Device {
    std::deque<Entry> entries;
    absl::flat_hash_map<uint64_t, Stack> stack_of_block;  // by address
    absl::flat_hash_map<uint64_t, Stack> stack_of_segment;
  };

  // Without settings it stops, and forgets the entries.
  void record(std::optional<Settings> settings, bool clear);
  bool is_on() const { return on_.load(std::memory_order_relaxed); }
  void set_metadata(std::string text);
  std::string metadata();

  // To be called with no lock held, since gathering a Python stack takes the GIL.
  void add(c10::DeviceIndex device, std::span<Entry> entries);

  Device of(c10::DeviceIndex device);

 private:
  std::atomic<bool> on_ = false;
  SpinLock lock_;  // protects the members below
  Settings settings_;
  std::string metadata_;
  std::map<c10::DeviceIndex, Device> devices_;
};

}  // namespace fake_tensor::dispatch
