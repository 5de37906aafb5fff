// Remembers what calls returned, keyed on the operator and the metadata of its arguments.
//
// Each thread has its own cache, so there is no lock. It is emptied when it reaches its bound.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

class CacheKey {
 public:
  explicit CacheKey(const Invocation& call);

  // False when some argument cannot be described, such as a symbolic size.
  bool usable() const { return usable_; }
  absl::Span<const int64_t> words() const { return words_; }
  size_t hash() const { return hash_; }
  bool operator==(const CacheKey&) const = default;

 private:
  void add(const c10::IValue& value);
  void add(const at::Tensor& tensor);

  c10::SmallVector<int64_t, 96> words_;
  size_t hash_ = 0;
  bool usable_ = true;
};

// Builds the outputs of an earlier call with the same key, if there was one.
bool replay(const CacheKey& key, const Invocation& call, Outputs& outputs);

void remember(const CacheKey& key, const Invocation& call, const Outputs& outputs);

// Empties the calling thread's cache.
void clear_cache();

}  // namespace fake_tensor::dispatch
