#include "dispatch/machine/free_blocks.h"

#include <algorithm>

namespace fake_tensor::dispatch {

void FreeBlocks::retire_one() {
  tree_.insert(recent_.front());
  std::shift_left(recent_.begin(), recent_.end(), 1);
  --recent_count_;
}

void FreeBlocks::erase_from_tree(Block* block) { tree_.erase(block); }

Block* FreeBlocks::best_in_tree(int64_t pool, int64_t size) const {
  Block wanted{.pool = pool, .size = size};
  const auto found = tree_.lower_bound(&wanted);
  return found != tree_.end() && (*found)->pool == pool ? *found : nullptr;
}

}  // namespace fake_tensor::dispatch
