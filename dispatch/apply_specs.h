// Turns what a shape rule returned into the operator's outputs.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

// Makes new fake tensors, or checks and resizes those that the caller supplied.
void apply_specs(const meta::Results& results, const Invocation& call, Outputs& outputs);

// The bytes that a storage needs for this geometry. Throws when that overflows.
c10::SymInt bytes_for(c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides, size_t item_size,
                      const c10::SymInt& offset);
int64_t bytes_for(c10::IntArrayRef sizes, c10::IntArrayRef strides, size_t item_size,
                  int64_t offset);

}  // namespace fake_tensor::dispatch
