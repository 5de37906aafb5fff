// The memory ledger of one device: the books of PyTorch's caching allocator, with no memory.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Stream.h>

#include <deque>
#include <map>
#include <thread>
#include <vector>

#include "dispatch/core/host.h"
#include "dispatch/core/locks.h"
#include "dispatch/device/allocator_settings.h"
#include "dispatch/device/free_blocks.h"
#include "dispatch/device/memory_history.h"
#include "dispatch/device/memory_stats.h"
#include "dispatch/device/outside_memory.h"
#include "fake_tensor/ledgers.h"
#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

// Hears what an allocator hands out and takes back.
class BlockObserver {
 public:
  virtual ~BlockObserver() = default;
  // `change` is negative for a block that is freed, and zero with no block.
  virtual void on_block(c10::DeviceIndex device, const void* block, int64_t change,
                        int64_t allocated, int64_t reserved) = 0;
  virtual void on_refusal(c10::DeviceIndex device) = 0;
};

// "1.50 GiB"
std::string format_bytes(int64_t bytes);

// A block's pool is its private pool, its stream and its size class, in that order of bits.
inline constexpr int kPrivatePoolShift = 40;
inline SizeClass size_class(int64_t pool) { return static_cast<SizeClass>(pool & 1); }
inline c10::StreamId stream_of(int64_t pool) { return (pool % (1L << kPrivatePoolShift)) >> 1; }
// Zero, unless the block belongs to a CUDA graph or a torch.cuda.MemPool.
inline int64_t private_pool_of(int64_t pool) { return pool >> kPrivatePoolShift; }

// A private pool's number, and the pair by which PyTorch knows it. That has the count of a graph's
// own pool first, and that of any other second.
inline int64_t pool_number(c10::MempoolId_t id) {
  return static_cast<int64_t>(2 * (id.first + id.second)) + (id.first > 0 ? 1 : 0);
}
inline c10::MempoolId_t pool_id(int64_t number) {
  return {number % 2 * (number / 2), (1 - number % 2) * (number / 2)};
}
c10::MempoolId_t new_pool_id(bool of_graph);

class CachingAllocator {
 public:
  CachingAllocator(c10::DeviceIndex device, const Options& options,
                   const std::atomic<BlockObserver*>& observer, MemoryHistory& history);

  // Requests (caching_allocator.cpp). They throw c10::OutOfMemoryError past the limit.

  Block* allocate(int64_t bytes, c10::StreamId stream);
  void free(Block* block);
  // Allocates, and frees at once.
  void borrow(int64_t bytes, c10::StreamId stream);
  // What a call of cuBLAS needs. A GPU's backward passes run on a thread that has its own.
  void use_workspace(bool for_lt, c10::StreamId stream, bool (*in_backward)());
  void clear_workspaces();
  void empty_cache();
  // A graph cannot ask whether another stream is done with a block. So between these two, one that
  // is freed after record_stream is held back.
  void begin_capture();
  void end_capture();

  // NCCL takes its buffers from the device at a group's first collective.
  void connect(const Group& group, int peers);
  std::vector<Communicator> communicators();

  // What torch.cuda asks and sets (allocator_queries.cpp).

  MemoryUsage usage();
  c10::CachingDeviceAllocator::DeviceStats stats();
  int64_t early_refusals();
  // How many requests were refused in all, which no reset changes.
  int64_t refusals() const { return refusals_; }
  void reset_peaks();
  void reset_totals();
  // The blocks of each segment, by address. Each mapped part of an expandable one counts as one.
  std::vector<std::vector<Block>> segments();
  AllocatorSettings settings();
  void configure(std::string_view options);
  // As torch.cuda.set_per_process_memory_fraction, it sets a limit.
  void set_fraction(double fraction);
  double fraction();
  // What is left to reserve.
  int64_t available();

  // Private pools. One keeps its free blocks for as long as anybody holds it.

  void hold_pool(c10::MempoolId_t id, int holders);  // negative to let go
  int holders_of(c10::MempoolId_t id);
  // The options of torch.cuda.MemPool, for a pool that is held.
  void set_pool_options(c10::MempoolId_t id, bool use_on_oom, bool no_split);
  // This thread's requests go to the pool that it entered last.
  void enter_pool(c10::MempoolId_t id);
  void leave_pool(c10::MempoolId_t id);

 private:
  static constexpr int64_t kLargestSmallRequest = kMiB;
  static constexpr int64_t kSmallSegment = 2 * kMiB;
  // With no limit set there is still this one, so that sums cannot overflow.
  static constexpr int64_t kLargestLimit = int64_t{3} << 61;

  // How one request changes the free blocks that are parts of plain segments.
  struct Fragments {
    int64_t count = 0;
    int64_t bytes = 0;
  };

  struct PrivatePool {
    int holders = 0;
    bool use_on_oom = false;
    bool no_split = false;
  };

  // The stream, whether the backward thread has the workspace, and whether cuBLASLt has it.
  using WorkspaceKey = std::tuple<c10::StreamId, bool, bool>;

  // Holds the lock, and then hands what was noted meanwhile to the history.
  class Request;

  int64_t pool_for(int64_t bytes, c10::StreamId stream) const;
  Block* cached_block(int64_t pool, int64_t size) const;
  bool is_worth_splitting(const Block& block, int64_t size) const;
  void count(const Block& block, int64_t size, int64_t requested, int sign);
  Block* split(Block& block, int64_t size);
  void give_back(Block* block);
  void absorb_next(Block& block);
  Block* merge_with_neighbours(Block* block, Fragments& change);
  void add_free(Block& block, Fragments& change);
  void take(Block& block, Fragments& change);
  Block* new_block(int64_t pool, int64_t size, uint64_t address, Block::Kind kind);
  void retire(Block* block);
  void account(int64_t pool, const Fragments& change);
  void note(std::string_view action, const Block& block, int64_t size);
  void keep_workspace(int64_t bytes, const WorkspaceKey& key);
  int64_t total(MemoryStats::Metric metric) const { return stats_.tallies[metric].total(); }

  // Memory that is taken from the device, and given back (segments.cpp).

  // Gives a block of at least `size` that is in no list.
  Block* reserve(int64_t pool, int64_t size, Fragments& change);
  Block* take_from_other_pools(int64_t pool, int64_t size, Fragments& change);
  void collect_garbage();
  Block* try_reserve(int64_t pool, int64_t size, int64_t room);
  int64_t segment_for(int64_t size) const;
  Block* new_segment(int64_t pool, int64_t size);
  Block* room_to_expand(int64_t pool, int64_t size);
  Block* map(Block& unmapped, int64_t size);
  void unmap(Block* block);
  int64_t page_of(int64_t pool) const;
  void release_segment(Block* segment);
  bool release_oversize_segments(int64_t pool, int64_t size);
  void release_cache();
  void count_reserved(int64_t pool, int64_t change);
  int64_t allowed() const;
  void count_refusal();
  [[noreturn]] void refuse(int64_t pool, int64_t bytes);
  [[noreturn]] void refuse_early(int64_t bytes, int64_t limit);

  c10::DeviceIndex device_;
  int64_t capacity_;
  const Gpu& gpu_;
  bool is_limited_to_gpu_;
  const std::atomic<BlockObserver*>& observer_;
  MemoryHistory& history_;
  std::atomic<int64_t> refusals_ = 0;

  SpinLock lock_;  // protects the members below
  std::vector<Communicator> communicators_;
  int64_t usable_;  // what the CUDA context and NCCL leave of the capacity
  int64_t option_limit_;
  AllocatorSettings settings_;
  std::optional<double> fraction_;
  FreeBlocks free_;
  std::vector<Block*> idle_segments_;  // the free blocks that are whole plain segments
  std::map<std::pair<int64_t, uint64_t>, Block*> unmapped_;  // by pool and address
  std::map<WorkspaceKey, Block*> workspaces_;
  std::map<int64_t, PrivatePool> held_pools_;
  int captures_ = 0;
  std::vector<Block*> held_back_;
  int64_t large_requests_ = 0;  // outside private pools. They measure the age of idle segments.
  std::vector<std::pair<std::thread::id, int64_t>> entered_pools_;
  std::deque<Block> blocks_;
  Block* spare_blocks_ = nullptr;  // linked by `next`
  uint64_t next_address_;
  MemoryStats stats_;
  MemoryUsage before_reset_;  // the peaks that reset_peaks has wiped
  std::vector<MemoryHistory::Entry> noted_;
};

inline void CachingAllocator::retire(Block* block) {
  block->owner = nullptr;
  block->next = std::exchange(spare_blocks_, block);
}

inline Block* CachingAllocator::new_block(int64_t pool, int64_t size, uint64_t address,
                                          Block::Kind kind) {
  Block* block = spare_blocks_ != nullptr ? std::exchange(spare_blocks_, spare_blocks_->next)
                                          : &blocks_.emplace_back();
  *block = {.pool = pool, .size = size, .address = address, .owner = this, .kind = kind};
  return block;
}

// Gives the rest, which is in no list.
inline Block* CachingAllocator::split(Block& block, int64_t size) {
  Block* rest = new_block(block.pool, block.size - size, block.address + size, block.kind);
  rest->previous = &block;
  rest->next = block.next;
  if (rest->next != nullptr) rest->next->previous = rest;
  block.size = size;
  block.next = rest;
  return rest;
}

inline void CachingAllocator::absorb_next(Block& block) {
  Block* absorbed = block.next;
  block.size += absorbed->size;
  block.next = absorbed->next;
  if (block.next != nullptr) block.next->previous = &block;
  retire(absorbed);
}

inline void CachingAllocator::add_free(Block& block, Fragments& change) {
  free_.insert(&block);
  if (block.kind != Block::Kind::kPlain) return;
  if (block.is_whole_segment()) {
    block.idle_position = idle_segments_.size();
    block.idle_since = large_requests_;
    idle_segments_.push_back(&block);
  } else {
    change = {change.count + 1, change.bytes + block.size};
  }
}

inline void CachingAllocator::take(Block& block, Fragments& change) {
  free_.erase(&block);
  if (block.kind != Block::Kind::kPlain) return;
  if (block.is_whole_segment()) {
    idle_segments_.back()->idle_position = block.idle_position;
    idle_segments_[block.idle_position] = idle_segments_.back();
    idle_segments_.pop_back();
  } else {
    change = {change.count - 1, change.bytes - block.size};
  }
}

// The result is in no list.
inline Block* CachingAllocator::merge_with_neighbours(Block* block, Fragments& change) {
  const auto joins = [kind = block->kind](const Block* other) {
    return other != nullptr && other->is_free() && other->kind == kind;
  };
  if (joins(block->next)) {
    take(*block->next, change);
    absorb_next(*block);
  }
  if (!joins(block->previous)) return block;
  block = block->previous;
  take(*block, change);
  absorb_next(*block);
  return block;
}

[[gnu::always_inline]] inline void CachingAllocator::note(std::string_view action,
                                                          const Block& block, int64_t size) {
  if (history_.is_on()) noted_.push_back({action, block.address, size, stream_of(block.pool)});
}

}  // namespace fake_tensor::dispatch
