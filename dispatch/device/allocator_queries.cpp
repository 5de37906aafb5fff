// What torch.cuda asks of the caching allocator, and sets in it.
#include <absl/strings/str_format.h>

#include <mutex>

#include "dispatch/compat/cuda.h"
#include "dispatch/device/caching_allocator.h"

namespace fake_tensor::dispatch {

using enum MemoryStats::Metric;

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d bytes", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; ++prefix) amount /= 1024;
  return absl::StrFormat("%.2f %ciB", amount, *prefix);
}

MemoryUsage CachingAllocator::usage() {
  const std::lock_guard lock(lock_);
  const Tally::Figures allocated = stats_.tallies[kAllocatedBytes].figures(kBothSizes);
  const Tally::Figures reserved = stats_.tallies[kReservedBytes].figures(kBothSizes);
  return {allocated.current, std::max(allocated.peak, before_reset_.peak_allocated),
          reserved.current, std::max(reserved.peak, before_reset_.peak_reserved)};
}

c10::CachingDeviceAllocator::DeviceStats CachingAllocator::stats() {
  const auto by_size = [](const Tally& tally) {
    c10::CachingAllocator::StatArray stats;
    std::ranges::transform(std::array{kBothSizes, kSmall, kLarge}, stats.begin(), [&](auto size) {
      const auto [current, peak, allocated, freed] = tally.figures(size);
      return c10::CachingAllocator::Stat{current, peak, static_cast<int64_t>(allocated),
                                         static_cast<int64_t>(freed)};
    });
    return stats;
  };
  const std::lock_guard lock(lock_);
  const auto of = [&](MemoryStats::Metric metric) { return by_size(stats_.tallies[metric]); };
  c10::CachingDeviceAllocator::DeviceStats all = stats_.counts;
  // No stream is ever busy, so a block is active only while it is allocated.
  all.active = all.allocation = of(kAllocation);
  all.active_bytes = all.allocated_bytes = of(kAllocatedBytes);
  all.requested_bytes = of(kRequestedBytes);
  all.segment = of(kSegment);
  all.reserved_bytes = of(kReservedBytes);
  all.inactive_split = of(kInactiveSplit);
  all.inactive_split_bytes = of(kInactiveSplitBytes);
  all.oversize_allocations = of(kOversizeAllocations)[0];
  all.oversize_segments = of(kOversizeSegments)[0];
  const bool splits_all = settings_.max_split_size == AllocatorSettings::kUnlimited;
  all.max_split_size = splits_all ? -1 : settings_.max_split_size;
  if (auto* pools = compat::private_pools_in(all)) {
    for (const auto& [pool, tally] : stats_.reserved_by_private_pool) {
      (*pools)[pool_id(pool)] = by_size(tally);
    }
  }
  return all;
}

int64_t CachingAllocator::early_refusals() {
  const std::lock_guard lock(lock_);
  return stats_.early_refusals;
}

void CachingAllocator::reset_peaks() {
  const MemoryUsage so_far = usage();
  const std::lock_guard lock(lock_);
  before_reset_ = so_far;
  for (Tally& tally : stats_.tallies) tally.reset_peaks();
  for (auto& [pool, tally] : stats_.reserved_by_private_pool) tally.reset_peaks();
}

void CachingAllocator::reset_totals() {
  const std::lock_guard lock(lock_);
  for (Tally& tally : stats_.tallies) tally.reset_totals();
  for (auto& [pool, tally] : stats_.reserved_by_private_pool) tally.reset_totals();
  stats_.counts = {};
  stats_.early_refusals = 0;
}

std::vector<std::vector<Block>> CachingAllocator::segments() {
  const auto is_mapped = [](const Block* block) {
    return block != nullptr && block->kind != Block::Kind::kUnmapped;
  };
  std::vector<std::vector<Block>> all;
  const std::lock_guard lock(lock_);
  for (const Block& first : blocks_) {
    if (first.owner == nullptr || !is_mapped(&first) || is_mapped(first.previous)) continue;
    std::vector<Block>& blocks = all.emplace_back();
    for (const Block* block = &first; is_mapped(block); block = block->next) {
      blocks.push_back(*block);
    }
  }
  std::ranges::sort(all, {}, [](const auto& blocks) { return blocks[0].address; });
  return all;
}

AllocatorSettings CachingAllocator::settings() {
  const std::lock_guard lock(lock_);
  return settings_;
}

void CachingAllocator::configure(std::string_view options) {
  AllocatorSettings changed = settings();
  changed.parse(options);  // may warn, which in Python takes the GIL
  const std::lock_guard lock(lock_);
  settings_ = std::move(changed);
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
  return std::max<int64_t>(0, std::min(option_limit_, usable_) - total(kReservedBytes));
}

c10::MempoolId_t new_pool_id(bool of_graph) {
  static std::atomic<int64_t> made = 0;
  return pool_id(2 * ++made + (of_graph ? 1 : 0));
}

void CachingAllocator::hold_pool(c10::MempoolId_t id, int holders) {
  const int64_t pool = pool_number(id);
  TORCH_CHECK_VALUE(pool > 0 && pool < int64_t{1} << (63 - kPrivatePoolShift),
                    "there is no memory pool (", id.first, ", ", id.second, ")");
  const std::lock_guard lock(lock_);
  if ((held_pools_[pool].holders += holders) <= 0) held_pools_.erase(pool);
}

int CachingAllocator::holders_of(c10::MempoolId_t id) {
  const std::lock_guard lock(lock_);
  const auto found = held_pools_.find(pool_number(id));
  return found != held_pools_.end() ? found->second.holders : 0;
}

void CachingAllocator::set_pool_options(c10::MempoolId_t id, bool use_on_oom, bool no_split) {
  const std::lock_guard lock(lock_);
  PrivatePool& pool = held_pools_.at(pool_number(id));
  pool = {pool.holders, use_on_oom, no_split};
}

void CachingAllocator::enter_pool(c10::MempoolId_t id) {
  const std::lock_guard lock(lock_);
  entered_pools_.emplace_back(std::this_thread::get_id(), pool_number(id));
}

void CachingAllocator::leave_pool(c10::MempoolId_t id) {
  const std::lock_guard lock(lock_);
  const auto last = std::find(entered_pools_.rbegin(), entered_pools_.rend(),
                              std::pair(std::this_thread::get_id(), pool_number(id)));
  if (last != entered_pools_.rend()) entered_pools_.erase(std::next(last).base());
}

}  // namespace fake_tensor::dispatch
