#include "dispatch/machine/caching_allocator.h"

#include <absl/strings/str_format.h>

#include <mutex>

namespace fake_tensor::dispatch {
namespace {

using enum MemoryStats::Metric;

// The sizes of the real allocator's default configuration.
constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kGranule = 512;
constexpr int64_t kLargestSmallRequest = kMiB;
constexpr int64_t kSmallSegment = 2 * kMiB;
constexpr int64_t kSmallestOwnSegment = 10 * kMiB;
constexpr int64_t kSharedSegment = 20 * kMiB;
constexpr int64_t kSegmentGranule = 2 * kMiB;

// With no limit set there is still this one, so that sums cannot overflow.
constexpr int64_t kLargestLimit = int64_t{3} << 61;

int64_t round_up(int64_t bytes, int64_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

int64_t pool_for(int64_t size, c10::StreamId stream) {
  return static_cast<int64_t>(static_cast<uint64_t>(stream) << 1) |
         (size <= kLargestSmallRequest ? kSmall : kLarge);
}

SizeClass size_class(int64_t pool) { return static_cast<SizeClass>(pool & 1); }

int64_t segment_for(int64_t size) {
  if (size <= kLargestSmallRequest) return kSmallSegment;
  return size < kSmallestOwnSegment ? kSharedSegment : round_up(size, kSegmentGranule);
}

bool is_free(const Block* block) { return block != nullptr && block->requested == 0; }

// A large block keeps a remainder that only a small request could use.
bool is_worth_splitting(const Block& block, int64_t size) {
  const int64_t rest = block.size - size;
  return size_class(block.pool) == kSmall ? rest > 0 : rest > kLargestSmallRequest;
}

int64_t limit_in(const Options& options) {
  if (options.memory_limit == kGpuMemory) return std::min(options.gpu.memory, kLargestLimit);
  return std::min(options.memory_limit.value_or(kLargestLimit), kLargestLimit);
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d bytes", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; ++prefix) amount /= 1024;
  return absl::StrFormat("%.2f %ciB", amount, *prefix);
}

CachingAllocator::CachingAllocator(c10::DeviceIndex device, const Options& options,
                                   Timeline& timeline)
    : device_(device),
      capacity_(options.gpu.memory),
      option_limit_(limit_in(options)),
      timeline_(timeline) {}

Block* CachingAllocator::allocate(int64_t bytes, c10::StreamId stream) {
  const std::lock_guard lock(lock_);
  if (bytes > kLargestLimit) refuse(bytes);
  const int64_t size = round_up(bytes, kGranule);
  const int64_t pool = pool_for(size, stream);
  Fragments change;
  Block* block = free_.best_fit(pool, size);
  if (block != nullptr) {
    take(*block, change);
  } else {
    block = new_segment(pool, segment_for(size));
  }
  if (is_worth_splitting(*block, size)) split(*block, size, change);
  block->requested = bytes;
  stats_.tallies[kAllocation].increase(size_class(pool), 1);
  stats_.tallies[kAllocatedBytes].increase(size_class(pool), block->size);
  stats_.tallies[kRequestedBytes].increase(size_class(pool), bytes);
  account(pool, change);
  return block;
}

void CachingAllocator::free(Block* block) {
  const std::lock_guard lock(lock_);
  const int64_t pool = block->pool;
  stats_.tallies[kAllocation].decrease(size_class(pool), 1);
  stats_.tallies[kAllocatedBytes].decrease(size_class(pool), block->size);
  stats_.tallies[kRequestedBytes].decrease(size_class(pool), std::exchange(block->requested, 0));
  Fragments change;
  if (is_free(block->next)) {
    take(*block->next, change);
    absorb_next(*block);
  }
  if (is_free(block->previous)) {
    block = block->previous;
    take(*block, change);
    absorb_next(*block);
  }
  add_free(*block, change);
  account(pool, change);
}

// When the device is full, the real allocator gives its cache back and tries again.
Block* CachingAllocator::new_segment(int64_t pool, int64_t size) {
  if (size > std::min(limit(), capacity_) - total(kReservedBytes)) {
    ++stats_.retries;
    release_idle_segments();
    if (size > limit() - total(kReservedBytes)) refuse(size);
  }
  stats_.tallies[kSegment].increase(size_class(pool), 1);
  stats_.tallies[kReservedBytes].increase(size_class(pool), size);
  const uint64_t address = std::exchange(next_address_, next_address_ + size);
  return new_block(pool, size, address);
}

inline void CachingAllocator::split(Block& block, int64_t size, Fragments& change) {
  Block* rest = new_block(block.pool, block.size - size, block.address + size);
  rest->previous = &block;
  rest->next = block.next;
  if (rest->next != nullptr) rest->next->previous = rest;
  block.size = size;
  block.next = rest;
  add_free(*rest, change);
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
  if (block.is_whole_segment()) {
    block.idle_position = idle_segments_.size();
    idle_segments_.push_back(&block);
  } else {
    change = {change.count + 1, change.bytes + block.size};
  }
}

inline void CachingAllocator::take(Block& block, Fragments& change) {
  free_.erase(&block);
  if (block.is_whole_segment()) {
    idle_segments_.back()->idle_position = block.idle_position;
    idle_segments_[block.idle_position] = idle_segments_.back();
    idle_segments_.pop_back();
  } else {
    change = {change.count - 1, change.bytes - block.size};
  }
}

void CachingAllocator::release_idle_segments() {
  for (Block* segment : idle_segments_) {
    free_.erase(segment);
    stats_.tallies[kSegment].decrease(size_class(segment->pool), 1);
    stats_.tallies[kReservedBytes].decrease(size_class(segment->pool), segment->size);
    retire(segment);
  }
  idle_segments_.clear();
}

inline Block* CachingAllocator::new_block(int64_t pool, int64_t size, uint64_t address) {
  Block* block = spare_blocks_ != nullptr ? std::exchange(spare_blocks_, spare_blocks_->next)
                                          : &blocks_.emplace_back();
  *block = {.pool = pool, .size = size, .address = address, .owner = this};
  return block;
}

void CachingAllocator::refuse(int64_t bytes) {
  ++stats_.out_of_memory_errors;
  TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                   format_bytes(bytes), ". Virtual GPU ", int{device_}, " is limited to ",
                   format_bytes(limit()), ", of which tensors hold ",
                   format_bytes(total(kAllocatedBytes)), " and the gaps between them ",
                   format_bytes(total(kReservedBytes) - total(kAllocatedBytes)), ".");
}

int64_t CachingAllocator::limit() const {
  if (!fraction_) return option_limit_;
  const double share = *fraction_ * static_cast<double>(std::min(capacity_, kLargestLimit));
  return std::min(option_limit_, static_cast<int64_t>(share));
}

inline void CachingAllocator::account(int64_t pool, const Fragments& change) {
  stats_.tallies[kInactiveSplit].change(size_class(pool), change.count);
  stats_.tallies[kInactiveSplitBytes].change(size_class(pool), change.bytes);
  sample();
}

void CachingAllocator::sample() {
  if (timeline_.is_on()) timeline_.add(device_, total(kAllocatedBytes), total(kReservedBytes));
}

void CachingAllocator::empty_cache() {
  const std::lock_guard lock(lock_);
  release_idle_segments();
  sample();
}

MemoryUsage CachingAllocator::usage() {
  const std::lock_guard lock(lock_);
  const Tally::Figures allocated = stats_.tallies[kAllocatedBytes].figures(kBothSizes);
  const Tally::Figures reserved = stats_.tallies[kReservedBytes].figures(kBothSizes);
  return {allocated.current, std::max(allocated.peak, before_reset_.peak_allocated),
          reserved.current, std::max(reserved.peak, before_reset_.peak_reserved)};
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(lock_);
  return stats_;
}

void CachingAllocator::reset_peaks() {
  const MemoryUsage so_far = usage();
  const std::lock_guard lock(lock_);
  before_reset_ = so_far;
  for (Tally& tally : stats_.tallies) tally.reset_peaks();
}

void CachingAllocator::reset_totals() {
  const std::lock_guard lock(lock_);
  for (Tally& tally : stats_.tallies) tally.reset_totals();
  stats_.retries = stats_.out_of_memory_errors = 0;
}

void CachingAllocator::set_fraction(double fraction) {
  TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1, "Invalid fraction value: ", fraction);
  const std::lock_guard lock(lock_);
  fraction_ = fraction < 1 ? std::optional(fraction) : std::nullopt;
}

double CachingAllocator::fraction() {
  const std::lock_guard lock(lock_);
  return fraction_.value_or(1.0);
}

int64_t CachingAllocator::available() {
  const std::lock_guard lock(lock_);
  return std::max<int64_t>(0, std::min(option_limit_, capacity_) - total(kReservedBytes));
}

}  // namespace fake_tensor::dispatch
