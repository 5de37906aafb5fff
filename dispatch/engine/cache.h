// Remembers what calls returned, keyed on the operator and the metadata of its arguments.
//
// An entry stands in for `infer` and `find_steps` alone, and only where they looked at nothing but
// metadata and made no other call. Every other step of a call runs on a hit as on a miss.
//
// Each thread has its own cache, so there is no lock. It is emptied when it reaches its bound.
#pragma once

#include <span>

#include "dispatch/engine/cache_key.h"

namespace fake_tensor::dispatch {

// A look in the cache. It makes the outputs of an earlier call with the same key again, or else
// takes those of this call.
class Lookup {
 public:
  Lookup(const CacheKey& key, std::span<const Operand> operands, Mode& mode);

  const CacheKey& key() const { return key_; }
  bool found() const { return next_ != nullptr; }
  // As `remember` was told.
  bool allows_fast_path() const { return allows_fast_path_; }

  // What was found lasts until this thread's next call of `remember`.
  std::span<const meta::Step> steps() const { return steps_; }
  void all_outputs(Outputs& outputs);
  // The next output, which is to be a tensor. A new storage starts with this reason.
  at::Tensor next_tensor(const Unknown& unknown);

  // The key is to be usable.
  void remember(c10::ArrayRef<c10::IValue> outputs, std::span<const meta::Step> steps,
                bool allows_fast_path) const;

 private:
  c10::IValue next_output();

  const CacheKey& key_;
  std::span<const Operand> operands_;
  Mode& mode_;
  const int64_t* next_ = nullptr;
  std::span<const meta::Step> steps_;
  int64_t output_count_ = 0;
  bool allows_fast_path_ = false;
};

// Empties the calling thread's cache.
void clear_cache();

}  // namespace fake_tensor::dispatch
