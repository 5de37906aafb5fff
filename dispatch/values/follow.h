// Follows what a call did to the values of its tensors, without computing them.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// Throws what the device would for an index that is out of range, where the indices are known and
// cheap to read. For a call whose shapes were accepted (index_ranges.cpp).
void check_index_ranges(const Call& call);

// A result with a storage of its own.
struct Fresh {
  const at::Tensor* tensor;
  uint32_t index;  // among all the tensors returned
};
using FreshTensors = absl::InlinedVector<Fresh, 3>;

int64_t largest_tensor(const Call& call, const FreshTensors& fresh);
bool covers_storage(const at::Tensor& tensor);

// Why the operand is unknown, if it covers more than was written of a small, unknown storage. That
// takes a read to find out, so only a mode that assumes does it: its guesses need to know at once.
std::optional<Unknown> unwritten_part(const Call& call, const Operand& operand);

// Gives each new or written storage a recipe, or the reason why its values are unknown.
void follow_values(const Call& call, const Outputs& outputs);

// Whether all that `follow_values` does, once an operand is unknown, is to give the first such
// operand's reason to the new and the written storages.
bool only_passes_on_unknown(const Call& call, const Outputs& outputs);

}  // namespace fake_tensor::dispatch
