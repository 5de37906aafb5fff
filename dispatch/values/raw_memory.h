// What code gets when it takes the pointer of a fake tensor: real memory with its values, if it is
// on the CPU and they are known, and otherwise an UnknownValueError.
#pragma once

#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

// That memory. The storage follows what is written there, until an operator next writes to it.
// With `may_fill`, a storage that is open for filling gets uninitialized memory.
c10::Storage host_memory(FakeStorage& storage, bool may_fill);

}  // namespace fake_tensor::dispatch
