// Follows what a call did to the values of its tensors, without computing them.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// A result with a storage of its own.
struct Fresh {
  const at::Tensor* tensor;
  uint32_t index;  // among all the tensors returned
};
using FreshTensors = absl::InlinedVector<Fresh, 3>;

FreshTensors fresh_tensors(const Call& call, const Outputs& outputs);
bool is_symbolic(const Call& call, const FreshTensors& fresh);
int64_t largest_tensor(const Call& call, const FreshTensors& fresh);
bool covers_storage(const at::Tensor& tensor);

// Why the operand is unknown, if it covers more than was written of a small, unknown storage. That
// takes a read to find out, so only a mode that assumes does it: its guesses need to know at once.
std::optional<Unknown> unwritten_part(const Call& call, const Operand& operand);

// A recipe that reads and writes the operands' memory itself, which they must have.
std::shared_ptr<Recipe> record_call(const Call& call, const FreshTensors& fresh);

// Gives each new or written storage a recipe, or the reason why its values are unknown.
// The caller holds the lock for the call's writes.
void follow_values(const Call& call, const FreshTensors& fresh);
std::unique_lock<Lock> lock_for_writing(const Call& call);

// Whether all that `follow_values` does, once an operand is unknown, is to give the first such
// operand's reason to the new and the written storages.
bool only_passes_on_unknown(const Call& call);

}  // namespace fake_tensor::dispatch
