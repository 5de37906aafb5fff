// The blocks of the memory ledger, and the search for a free one.
#pragma once

#include <absl/container/btree_set.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

namespace fake_tensor::dispatch {

class CachingAllocator;

// A stretch of a segment, which is what the allocator takes from the driver at a time.
struct Block {
  enum class Kind : uint8_t { kPlain, kMapped, kUnmapped };  // the last two in expandable segments

  bool is_whole_segment() const { return previous == nullptr && next == nullptr; }
  bool is_free() const { return requested == 0; }

  // A block serves only requests of its own stream and size class.
  int64_t pool = 0;
  int64_t size = 0;
  uint64_t address = 0;
  int64_t requested = 0;  // zero while it is free
  Block* previous = nullptr;
  Block* next = nullptr;
  size_t idle_position = 0;
  int64_t idle_since = 0;  // for a whole segment: how many large requests had come by then
  CachingAllocator* owner = nullptr;  // null while it is a spare
  Kind kind = Kind::kPlain;
  bool is_on_other_streams = false;  // as record_stream has said
};

// The free blocks, by pool, size and address. A few new ones stay out of the tree, since they are
// usually the next to be split or merged.
class FreeBlocks {
 public:
  void insert(Block* block) {
    if (recent_count_ == recent_.size()) [[unlikely]] {
      retire_one();
    }
    recent_[recent_count_++] = block;
  }

  void erase(Block* block) {
    for (size_t index = recent_count_; index-- > 0;) {
      if (recent_[index] != block) continue;
      recent_[index] = recent_[--recent_count_];
      return;
    }
    erase_from_tree(block);
  }

  // The smallest block of the pool that has this size or more, or null.
  Block* best_fit(int64_t pool, int64_t size) const {
    Block* best = tree_.empty() ? nullptr : first_in_tree({pool, size});
    for (size_t index = 0; index < recent_count_; ++index) {
      Block* block = recent_[index];
      const bool fits = block->pool == pool && block->size >= size;
      if (fits && (best == nullptr || Order{}(block, best))) best = block;
    }
    return best;
  }

  // In order, and only those of one pool if it is given.
  std::vector<Block*> sorted(std::optional<int64_t> pool = std::nullopt) const {
    std::vector<Block*> all(recent_.begin(), recent_.begin() + recent_count_);
    for (const Entry& entry : tree_) all.push_back(entry.block);
    std::erase_if(all, [&](const Block* block) { return pool && block->pool != pool; });
    std::ranges::sort(all, Order{});
    return all;
  }

  // The block of the same pool that follows `block` in that order, or null.
  Block* after(const Block& block) const {
    Block* next = first_in_tree({block.pool, block.size, block.address + 1});
    for (Block* each : std::span(recent_).first(recent_count_)) {
      const bool follows = each->pool == block.pool && Order{}(&block, each);
      if (follows && (next == nullptr || Order{}(each, next))) next = each;
    }
    return next;
  }

 private:
  // It repeats the block's key, so that a search reads no blocks, which are seldom in a CPU cache.
  struct Entry {
    static Entry of(Block* block) { return {block->pool, block->size, block->address, block}; }

    int64_t pool = 0;
    int64_t size = 0;
    uint64_t address = 0;
    Block* block = nullptr;
  };

  struct Order {
    bool operator()(const Entry& a, const Entry& b) const { return precedes(a, b); }
    bool operator()(const Block* a, const Block* b) const { return precedes(*a, *b); }
    static bool precedes(const auto& a, const auto& b) {
      if (a.pool != b.pool) return a.pool < b.pool;
      return a.size != b.size ? a.size < b.size : a.address < b.address;
    }
  };

  // The tree's code stays out of line, to keep the common path short.
  [[gnu::noinline]] void retire_one() {
    tree_.insert(Entry::of(recent_.front()));
    std::shift_left(recent_.begin(), recent_.end(), 1);
    --recent_count_;
  }
  [[gnu::noinline]] void erase_from_tree(Block* block) { tree_.erase(Entry::of(block)); }
  [[gnu::noinline]] Block* first_in_tree(const Entry& least) const {
    const auto found = tree_.lower_bound(least);
    return found != tree_.end() && found->pool == least.pool ? found->block : nullptr;
  }

  absl::btree_set<Entry, Order> tree_;
  std::array<Block*, 4> recent_{};
  size_t recent_count_ = 0;
};

}  // namespace fake_tensor::dispatch
