// How the caching allocator takes memory from the device, and gives it back.
//
// A plain segment is one cudaMalloc. An expandable one is a long range of addresses, in which pages
// are mapped and unmapped.
#include <absl/strings/str_format.h>

#include "dispatch/device/caching_allocator.h"
#include "meta_kernels/scratch.h"

namespace fake_tensor::dispatch {
namespace {

using enum MemoryStats::Metric;
using enum Block::Kind;
using meta::align_up;

// As PyTorch's messages have it, which stop at GiB.
std::string in_message(int64_t bytes) {
  if (bytes <= 1024) return absl::StrFormat("%d bytes", bytes);
  const int power = bytes <= kMiB ? 1 : bytes <= 1024 * kMiB ? 2 : 3;
  return absl::StrFormat("%.2f %ciB", std::ldexp(bytes, -10 * power), "KMG"[power - 1]);
}

bool is_free(const Block* block) { return block != nullptr && block->is_free(); }

}  // namespace

int64_t CachingAllocator::segment_for(int64_t size) const {
  if (size <= kLargestSmallRequest) return kSmallSegment;
  return size < 10 * kMiB ? settings_.large_segment : align_up(size, 2 * kMiB);
}

int64_t CachingAllocator::page_of(int64_t pool) const {
  return size_class(pool) == kSmall ? kSmallSegment : settings_.large_segment;
}

int64_t CachingAllocator::allowed() const {
  if (!fraction_) return kLargestLimit;
  return static_cast<int64_t>(*fraction_ * static_cast<double>(capacity_));
}

void CachingAllocator::count_reserved(int64_t pool, int64_t change) {
  stats_.tallies[kReservedBytes].change(size_class(pool), change);
  const int64_t private_pool = private_pool_of(pool);
  if (private_pool == 0) return;
  Tally& tally = stats_.reserved_by_private_pool[private_pool];
  tally.change(size_class(pool), change);
  if (tally.total() == 0) stats_.reserved_by_private_pool.erase(private_pool);
}

// A full device gives back its cache and tries again. With no limit set, the last try succeeds.
Block* CachingAllocator::reserve(int64_t pool, int64_t size, Fragments& change) {
  if (fraction_ && settings_.garbage_threshold > 0) collect_garbage();
  const int64_t room = std::min(usable_, option_limit_);
  const int64_t needed = total(kReservedBytes) + segment_for(size);
  const auto limit =
      static_cast<int64_t>(settings_.memory_fraction * static_cast<double>(capacity_));
  if (settings_.throws_before_retry && needed > limit && needed <= allowed()) {
    Block* block =
        option_limit_ == kLargestLimit ? try_reserve(pool, size, option_limit_) : nullptr;
    if (block == nullptr) refuse_early(segment_for(size), limit);
    return block;
  }
  if (Block* block = try_reserve(pool, size, room)) return block;
  if (Block* block = take_from_other_pools(pool, size, change)) return block;
  if (release_oversize_segments(pool, size)) {
    if (Block* block = try_reserve(pool, size, room)) return block;
  }
  // A capture cannot wait for the device, and so keeps the cache.
  if (captures_ == 0) {
    release_cache();
    ++stats_.counts.num_alloc_retries;
  }
  Block* block = try_reserve(pool, size, fraction_ ? room : option_limit_);
  if (block == nullptr) refuse(pool, segment_for(size));
  return block;
}

// Past the threshold, the idle segments that are older than the average go, round after round.
void CachingAllocator::collect_garbage() {
  const auto most =
      static_cast<int64_t>(settings_.garbage_threshold * static_cast<double>(allowed()));
  for (bool has_freed = true; has_freed && total(kReservedBytes) > most;) {
    std::vector<Block*> idle = idle_segments_;
    std::erase_if(idle, [](const Block* each) {
      return private_pool_of(each->pool) != 0 || size_class(each->pool) != kLarge;
    });
    int64_t ages = 0;
    for (const Block* each : idle) ages += large_requests_ - each->idle_since;
    has_freed = !idle.empty();
    for (Block* each : idle) {
      if ((large_requests_ - each->idle_since) * std::ssize(idle) >= ages) release_segment(each);
    }
  }
}

Block* CachingAllocator::try_reserve(int64_t pool, int64_t size, int64_t room) {
  const int64_t segment = segment_for(size);
  if (segment > allowed() - total(kReservedBytes)) return nullptr;
  if (!settings_.expandable_segments) {
    return segment <= room - total(kReservedBytes) ? new_segment(pool, segment) : nullptr;
  }
  const bool is_cut_short = settings_.expandable_reserve < capacity_;
  if (is_cut_short && size > align_up(settings_.expandable_reserve, page_of(pool))) return nullptr;
  Fragments none;
  Block* block = room_to_expand(pool, size);
  while (block->kind == kUnmapped || block->size < size) {
    const int64_t missing = size - (block->kind == kUnmapped ? 0 : block->size);
    Block& unmapped = block->kind == kUnmapped ? *block : *block->next;
    const int64_t pages = std::min(align_up(missing, page_of(pool)), unmapped.size);
    if (pages > room - total(kReservedBytes)) return nullptr;
    block = map(unmapped, pages);
  }
  take(*block, none);
  return block;
}

Block* CachingAllocator::new_segment(int64_t pool, int64_t size) {
  Block* segment =
      new_block(pool, size, std::exchange(next_address_, next_address_ + size), kPlain);
  stats_.tallies[kSegment].increase(size_class(pool), 1);
  count_reserved(pool, size);
  if (size >= settings_.max_split_size) stats_.tallies[kOversizeSegments].increase(kLarge, 1);
  ++stats_.counts.num_device_alloc;
  note("segment_alloc", *segment, size);
  return segment;
}

// The first of some neighbouring blocks, free or unmapped, that span `size` bytes.
Block* CachingAllocator::room_to_expand(int64_t pool, int64_t size) {
  for (auto gap = unmapped_.lower_bound({pool, 0}); gap != unmapped_.lower_bound({pool + 1, 0});
       ++gap) {
    Block* first = is_free(gap->second->previous) ? gap->second->previous : gap->second;
    int64_t span = 0;
    for (const Block* each = first; span < size && is_free(each); each = each->next) {
      span += each->size;
    }
    if (span >= size) return first;
  }
  const int64_t length = align_up(std::max(settings_.expandable_reserve, size), page_of(pool));
  Block* range =
      new_block(pool, length, std::exchange(next_address_, next_address_ + length), kUnmapped);
  return unmapped_[{pool, range->address}] = range;
}

// Gives the free block that the first `size` bytes become part of.
Block* CachingAllocator::map(Block& unmapped, int64_t size) {
  unmapped_.erase({unmapped.pool, unmapped.address});
  if (size < unmapped.size) {
    Block* rest = split(unmapped, size);
    unmapped_[{rest->pool, rest->address}] = rest;
  }
  unmapped.kind = kMapped;
  count_reserved(unmapped.pool, size);
  ++stats_.counts.num_device_alloc;
  note("segment_map", unmapped, size);
  Fragments none;
  Block* merged = merge_with_neighbours(&unmapped, none);
  add_free(*merged, none);
  return merged;
}

// Unmaps the pages that lie wholly within a free block.
void CachingAllocator::unmap(Block* block) {
  const int64_t pool = block->pool;
  const Block* first = block;
  while (first->previous != nullptr && first->kind != kUnmapped) first = first->previous;
  const auto offset = static_cast<int64_t>(block->address - first->address);
  const int64_t before = align_up(offset, page_of(pool)) - offset;
  const int64_t size = (block->size - before) / page_of(pool) * page_of(pool);
  if (size <= 0) return;
  Fragments none;
  take(*block, none);
  if (before > 0) {
    block = split(*block, before);
    add_free(*block->previous, none);
  }
  if (size < block->size) add_free(*split(*block, size), none);
  block->kind = kUnmapped;
  count_reserved(pool, -size);
  ++stats_.counts.num_device_free;
  note("segment_unmap", *block, size);
  if (block->previous != nullptr && block->previous->kind == kUnmapped) {
    block = block->previous;
    absorb_next(*block);
  }
  if (block->next != nullptr && block->next->kind == kUnmapped) {
    unmapped_.erase({pool, block->next->address});
    absorb_next(*block);
  }
  unmapped_[{pool, block->address}] = block;
  if (!block->is_whole_segment()) return;
  unmapped_.erase({pool, block->address});
  retire(block);
}

void CachingAllocator::release_segment(Block* segment) {
  Fragments none;
  take(*segment, none);
  stats_.tallies[kSegment].decrease(size_class(segment->pool), 1);
  count_reserved(segment->pool, -segment->size);
  if (segment->size >= settings_.max_split_size) {
    stats_.tallies[kOversizeSegments].decrease(kLarge, 1);
  }
  ++stats_.counts.num_device_free;
  note("segment_free", *segment, segment->size);
  retire(segment);
}

// The smallest one that makes room alone, or else the largest ones. False if they do not suffice.
bool CachingAllocator::release_oversize_segments(int64_t pool, int64_t size) {
  if (settings_.max_split_size == AllocatorSettings::kUnlimited) return false;
  int64_t missing = std::max(size, settings_.max_split_size);
  std::vector<Block*> segments = free_.sorted(pool);
  std::erase_if(segments, [&](const Block* each) {
    return each->size < settings_.max_split_size || each->kind != kPlain ||
           !each->is_whole_segment();
  });
  const auto enough = std::ranges::lower_bound(segments, missing, {}, &Block::size);
  if (enough != segments.end()) segments = {*enough};
  for (; missing > 0 && !segments.empty(); segments.pop_back()) {
    missing -= segments.back()->size;
    release_segment(segments.back());
  }
  return missing <= 0;
}

void CachingAllocator::release_cache() {
  ++stats_.counts.num_sync_all_streams;
  const auto is_held = [&](const Block* block) {
    return held_pools_.contains(private_pool_of(block->pool));
  };
  for (Block* segment : std::vector(idle_segments_)) {
    if (!is_held(segment)) release_segment(segment);
  }
  if (unmapped_.empty() && !settings_.expandable_segments) return;
  for (Block* block : free_.sorted()) {
    if (block->kind == kMapped && !is_held(block)) unmap(block);
  }
}

void CachingAllocator::count_refusal() {
  ++refusals_;
  if (BlockObserver* observer = observer_.load(std::memory_order_acquire))
    observer->on_refusal(device_);
}

void CachingAllocator::refuse_early(int64_t bytes, int64_t limit) {
  ++stats_.early_refusals;
  count_refusal();
  TORCH_CHECK_WITH(
      OutOfMemoryError, false,
      "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
      "per_process_memory_fraction limit. Requested size: ",
      in_message(bytes), ", with ", in_message(total(kReservedBytes)), " of ", in_message(limit),
      " reserved and throw_on_cudamalloc_oom set.");
}

void CachingAllocator::refuse(int64_t pool, int64_t bytes) {
  ++stats_.counts.num_ooms;
  count_refusal();
  int64_t in_pools = 0;  // free, but not for this request
  for (const Block* block : free_.sorted())
    in_pools += private_pool_of(block->pool) != 0 ? block->size : 0;
  const int64_t allocated = total(kAllocatedBytes);
  const int64_t reserved = total(kReservedBytes);
  const int64_t unused = std::max<int64_t>(0, usable_ - reserved);
  const int64_t limit = std::min(allowed(), option_limit_);
  const bool is_limited = limit != usable_ && limit != kLargestLimit;
  note("oom", {.pool = pool, .address = static_cast<uint64_t>(unused)}, bytes);
  c10::reportOutOfMemoryToProfiler(bytes, allocated, reserved, {c10::kCUDA, device_});
  TORCH_CHECK_WITH(
      OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", in_message(bytes),
      ". GPU ", int{device_}, " has a total capacity of ", in_message(capacity_), " of which ",
      in_message(unused), " is free. Including non-PyTorch memory, this process has ",
      in_message(capacity_ - usable_ + reserved), " memory in use. ",
      is_limited ? in_message(limit) + " allowed; " : "", "Of the allocated memory ",
      in_message(allocated + in_pools), " is allocated by PyTorch, ",
      in_pools > 0
          ? "with " + in_message(in_pools) + " allocated in private pools (e.g., CUDA Graphs), "
          : "",
      "and ", in_message(reserved - allocated - in_pools),
      " is reserved by PyTorch but unallocated.",
      settings_.expandable_segments
          ? ""
          : " If reserved but unallocated memory is large try setting "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.");
}

}  // namespace fake_tensor::dispatch
