#include "dispatch/device/caching_allocator.h"

#include <bit>

#include "dispatch/compat/version.h"

namespace fake_tensor::dispatch {
namespace {

using enum MemoryStats::Metric;

}  // namespace

class CachingAllocator::Request {
 public:
  explicit Request(CachingAllocator& allocator) : allocator_(allocator) { allocator.lock_.lock(); }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { allocator_.noted_.empty() ? allocator_.lock_.unlock() : unlock_and_tell_history(); }

 private:
  [[gnu::noinline]] void unlock_and_tell_history() {
    auto noted = std::exchange(allocator_.noted_, {});
    allocator_.lock_.unlock();
    allocator_.history_.add(allocator_.device_, noted);
  }

  CachingAllocator& allocator_;
};

// Each device has addresses of its own, which look like a driver's.
CachingAllocator::CachingAllocator(c10::DeviceIndex device, const Options& options,
                                   const std::atomic<BlockObserver*>& observer,
                                   MemoryHistory& history)
    : device_(device),
      capacity_(std::min(options.gpu.memory, kLargestLimit)),
      gpu_(options.gpu),
      is_limited_to_gpu_(options.memory_limit == kGpuMemory),
      observer_(observer),
      history_(history),
      usable_(capacity_ - context_bytes(gpu_)),
      option_limit_(is_limited_to_gpu_
                        ? usable_
                        : std::min(options.memory_limit.value_or(kLargestLimit), kLargestLimit)),
      settings_(options.gpu.capability, capacity_),
      next_address_((uint64_t{0x30} + static_cast<uint64_t>(device)) << 40) {
  set_fraction(settings_.memory_fraction);
}

inline int64_t CachingAllocator::pool_for(int64_t bytes, c10::StreamId stream) const {
  int64_t private_pool = 0;
  for (const auto& [thread, pool] : entered_pools_) {
    if (thread == std::this_thread::get_id()) private_pool = pool;
  }
  constexpr int64_t kStreamBits = (int64_t{1} << (kPrivatePoolShift - 1)) - 1;
  return private_pool << kPrivatePoolShift | (stream & kStreamBits) << 1 |
         (bytes <= kLargestSmallRequest ? kSmall : kLarge);
}

inline Block* CachingAllocator::cached_block(int64_t pool, int64_t size) const {
  Block* block = free_.best_fit(pool, size);
  if (block == nullptr) return nullptr;
  if (block->kind != Block::Kind::kPlain) [[unlikely]] {
    // A block that can still grow is kept for larger requests.
    const auto reach = [](const Block& of) {
      const bool grows = of.next != nullptr && of.next->kind == Block::Kind::kUnmapped;
      return of.size + (grows ? of.next->size : 0);
    };
    for (Block* next = free_.after(*block); next != nullptr && reach(*next) < reach(*block);) {
      block = std::exchange(next, free_.after(*next));
    }
  }
  const int64_t too_large = size < settings_.max_split_size
                                ? settings_.max_split_size
                                : size + settings_.max_non_split_rounding;
  return block->size < too_large ? block : nullptr;
}

// A request outside any private pool may borrow from those that have `use_on_oom`.
Block* CachingAllocator::take_from_other_pools(int64_t pool, int64_t size, Fragments& change) {
  if (private_pool_of(pool) != 0) return nullptr;
  for (const auto& [number, other] : held_pools_) {
    Block* block =
        other.use_on_oom ? cached_block(number << kPrivatePoolShift | pool, size) : nullptr;
    if (block == nullptr) continue;
    take(*block, change);
    return block;
  }
  return nullptr;
}

// A large block keeps a remainder that only a small request could use.
inline bool CachingAllocator::is_worth_splitting(const Block& block, int64_t size) const {
  const int64_t rest = block.size - size;
  if (private_pool_of(block.pool) != 0) [[unlikely]] {
    const auto held = held_pools_.find(private_pool_of(block.pool));
    if (held != held_pools_.end() && held->second.no_split) return false;
  }
  if (size_class(block.pool) == kSmall || block.kind != Block::Kind::kPlain) return rest > 0;
  return rest > kLargestSmallRequest && size < settings_.max_split_size;
}

// `sign` is 1 when `size` bytes of the block are handed out, and -1 when they come back.
[[gnu::always_inline]] inline void CachingAllocator::count(const Block& block, int64_t size,
                                                           int64_t requested, int sign) {
  const SizeClass pool = size_class(block.pool);
  const auto change = [&](MemoryStats::Metric metric, int64_t amount)
      __attribute__((always_inline)) {
    Tally& tally = stats_.tallies[metric];
    sign > 0 ? tally.increase(pool, amount) : tally.decrease(pool, amount);
  };
  change(kAllocation, 1);
  change(kAllocatedBytes, size);
  change(kRequestedBytes, requested);
  if (size >= settings_.max_split_size) change(kOversizeAllocations, 1);
  note(sign > 0 ? "alloc" : "free_requested", block, requested);
  if (sign < 0) note("free_completed", block, requested);
  if (BlockObserver* observer = observer_.load(std::memory_order_acquire))
    observer->on_block(device_, &block, sign * size, total(kAllocatedBytes), total(kReservedBytes));
  if (!c10::memoryProfilingEnabled()) return;
  c10::reportMemoryUsageToProfiler(std::bit_cast<void*>(block.address), sign * size,
                                   total(kAllocatedBytes), total(kReservedBytes),
                                   {c10::kCUDA, device_});
}

inline void CachingAllocator::account(int64_t pool, const Fragments& change) {
  stats_.tallies[kInactiveSplit].change(size_class(pool), change.count);
  stats_.tallies[kInactiveSplitBytes].change(size_class(pool), change.bytes);
}

Block* CachingAllocator::allocate(int64_t bytes, c10::StreamId stream) {
  const Request request(*this);
  const int64_t pool = pool_for(bytes, stream);
  if (bytes > kLargestLimit) refuse(pool, bytes);
  const int64_t size = settings_.rounded(bytes);
  Fragments change;
  if (private_pool_of(pool) == 0 && size_class(pool) == kLarge) ++large_requests_;
  Block* block = cached_block(pool, size);
  if (block != nullptr) {
    take(*block, change);
  } else {
    block = reserve(pool, size, change);
  }
  if (is_worth_splitting(*block, size)) add_free(*split(*block, size), change);
  block->requested = bytes;
  count(*block, block->size, bytes, 1);
  account(pool, change);
  return block;
}

inline void CachingAllocator::give_back(Block* block) {
  const int64_t pool = block->pool;
  block->requested = 0;
  Fragments change;
  add_free(*merge_with_neighbours(block, change), change);
  account(pool, change);
}

void CachingAllocator::free(Block* block) {
  const Request request(*this);
  count(*block, block->size, block->requested, -1);
  if (std::exchange(block->is_on_other_streams, false) && captures_ > 0) {
    return held_back_.push_back(block);
  }
  give_back(block);
}

void CachingAllocator::begin_capture() {
  const Request request(*this);
  ++captures_;
}

void CachingAllocator::end_capture() {
  const Request request(*this);
  if (--captures_ > 0) return;
  for (Block* block : std::exchange(held_back_, {})) give_back(block);
}

// Each matrix product comes here. A cached block would end up as it is, so only the figures change.
void CachingAllocator::borrow(int64_t bytes, c10::StreamId stream) {
  if (bytes == 0) return;
  {
    const Request request(*this);
    const int64_t pool = pool_for(bytes, stream);
    const int64_t size = settings_.rounded(bytes);
    const bool leaves_traces = history_.is_on() || settings_.garbage_threshold > 0;
    const Block* block = leaves_traces ? nullptr : cached_block(pool, size);
    if (block != nullptr) {
      const int64_t taken = is_worth_splitting(*block, size) ? size : block->size;
      count(*block, taken, bytes, 1);
      count(*block, taken, bytes, -1);
      if (block->kind != Block::Kind::kPlain) return;
      const int64_t parts_before = block->is_whole_segment() ? 0 : 1;
      const Fragments change{(taken < block->size ? 1 : 0) - parts_before,
                             (1 - parts_before) * block->size - taken};
      account(pool, change);
      return account(pool, {-change.count, -change.bytes});
    }
  }
  free(allocate(bytes, stream));
}

void CachingAllocator::use_workspace(bool for_lt, c10::StreamId stream, bool (*in_backward)()) {
  if (!settings_.keeps_workspaces) {
    return borrow(for_lt ? settings_.blas_lt_workspace : settings_.blas_workspace, stream);
  }
  keep_workspace(settings_.blas_workspace, {stream, in_backward(), false});
  if (for_lt && !compat::kSharesWorkspaces) {
    keep_workspace(settings_.blas_lt_workspace, {stream, in_backward(), true});
  }
}

void CachingAllocator::keep_workspace(int64_t bytes, const WorkspaceKey& key) {
  if (const Request request(*this); workspaces_.contains(key) || bytes == 0) return;
  Block* block = allocate(bytes, std::get<c10::StreamId>(key));
  if (const Request request(*this); workspaces_.emplace(key, block).second) return;
  free(block);  // another thread was quicker
}

void CachingAllocator::clear_workspaces() {
  const auto taken = [this] {
    const Request request(*this);
    return std::exchange(workspaces_, {});
  }();
  for (const auto& [key, block] : taken) free(block);
}

void CachingAllocator::connect(const Group& group, int peers) {
  const Request request(*this);
  auto found = std::ranges::find(communicators_, group.id, &Communicator::group);
  const int ranks_in_node = group.size / group.nodes;
  if (found == communicators_.end())
    found = communicators_.insert(found, {group.id, ranks_in_node});
  found->peers = std::max(found->peers, std::min(peers, ranks_in_node - 1));
  usable_ = capacity_ - context_bytes(gpu_) - nccl_bytes(gpu_, communicators_);
  if (is_limited_to_gpu_) option_limit_ = usable_;
}

std::vector<Communicator> CachingAllocator::communicators() {
  const Request request(*this);
  return communicators_;
}

void CachingAllocator::empty_cache() {
  const Request request(*this);
  release_cache();
  if (BlockObserver* observer = observer_.load(std::memory_order_acquire))
    observer->on_block(device_, nullptr, 0, total(kAllocatedBytes), total(kReservedBytes));
}

}  // namespace fake_tensor::dispatch
