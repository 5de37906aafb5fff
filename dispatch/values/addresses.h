// Addresses that cost nothing until they are used. Python code takes those of all weights, only to
// find the tied ones, and native code takes one to read there.
//
// A large storage gets pages that cannot be accessed. The first access faults, and the handler of
// that signal puts the values there.
#pragma once

#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

// Where the memory of a fake storage lies, or will lie. Throws what `host_memory` would, as far as
// that can be told with no work.
void* address_of(const c10::Storage& fake);

// Fills the pages at this address now, if they wait for that. A system call would not fault.
void fill_pages_at(const void* address);

// Puts `values` into the pages that `address_of` reserved, all at once for other threads.
void fill_pages(const c10::Storage& pages, const c10::Storage& values);

}  // namespace fake_tensor::dispatch
