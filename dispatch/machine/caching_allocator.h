// The memory ledger of one device: the books of PyTorch's caching allocator, with no memory.
#pragma once

#include <c10/core/Stream.h>

#include <deque>
#include <vector>

#include "dispatch/core/locks.h"
#include "dispatch/machine/free_blocks.h"
#include "dispatch/machine/memory_stats.h"
#include "dispatch/machine/timeline.h"
#include "fake_tensor/ledgers.h"
#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

// "1.50 GiB"
std::string format_bytes(int64_t bytes);

class CachingAllocator {
 public:
  CachingAllocator(c10::DeviceIndex device, const Options& options, Timeline& timeline);

  // Throws c10::OutOfMemoryError past the limit.
  Block* allocate(int64_t bytes, c10::StreamId stream);
  void free(Block* block);
  void empty_cache();

  MemoryUsage usage();
  MemoryStats stats();
  void reset_peaks();
  void reset_totals();

  // As torch.cuda.set_per_process_memory_fraction, it sets a limit.
  void set_fraction(double fraction);
  double fraction();
  // What is left to reserve.
  int64_t available();

 private:
  // How one request changes the free blocks that are parts of segments.
  struct Fragments {
    int64_t count = 0;
    int64_t bytes = 0;
  };

  Block* new_segment(int64_t pool, int64_t size);
  void split(Block& block, int64_t size, Fragments& change);
  void absorb_next(Block& block);
  void add_free(Block& block, Fragments& change);
  void take(Block& block, Fragments& change);
  void release_idle_segments();
  Block* new_block(int64_t pool, int64_t size, uint64_t address);
  void retire(Block* block) { block->next = std::exchange(spare_blocks_, block); }

  [[noreturn]] void refuse(int64_t bytes);
  int64_t limit() const;
  int64_t total(MemoryStats::Metric metric) const { return stats_.tallies[metric].total(); }
  void account(int64_t pool, const Fragments& change);
  void sample();

  c10::DeviceIndex device_;
  int64_t capacity_;
  int64_t option_limit_;
  Timeline& timeline_;

  SpinLock lock_;  // guards the members below
  std::optional<double> fraction_;
  FreeBlocks free_;
  std::vector<Block*> idle_segments_;  // the free blocks that are whole segments
  std::deque<Block> blocks_;
  Block* spare_blocks_ = nullptr;  // linked by `next`
  uint64_t next_address_ = 0;
  MemoryStats stats_;
  MemoryUsage before_reset_;  // the peaks that reset_peaks has wiped
};

}  // namespace fake_tensor::dispatch
