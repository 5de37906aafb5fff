// The real memory of a fake CPU tensor. It has some once code takes its pointer, and when it is
// shared with NumPy or another process. From then on operators write to that memory at once.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// Gives the storage memory with its values, and makes its pointer lead there. Throws an
// UnknownValueError unless it is on the CPU and all of it is known. With `may_fill`, a storage that
// is open for filling gets uninitialized memory.
c10::Storage host_memory(FakeStorage& storage, bool may_fill);

// The same memory for an array, which may cover only the known part of it. For as long as the
// result lives, the storage counts as shared.
c10::Storage lend_memory(FakeStorage& storage);

// Makes `memory`, which others can read and write, the storage's own. It has the values already.
void share_memory(FakeStorage& storage, c10::Storage memory);

// Whether an array or another process can see its memory.
bool is_shared(FakeStorage& storage);

// Throws unless the memory that the call would write to may be written.
void check_memory_is_writable(const Call& call);

// To be called when the call's values have been followed. Where it wrote unknown values, memory
// that a raw pointer leads to must not go on showing the old ones.
void update_memory(const Call& call);

}  // namespace fake_tensor::dispatch
