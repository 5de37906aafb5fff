#pragma once

#include <c10/core/Storage.h>

#include <string_view>

namespace fake_tensor::dispatch {

// A storage that repeats `element`, whose size is a power of two. A large one takes memory only for
// the pages that are used, so that one number of a huge constant costs little.
c10::Storage repeated_memory(std::string_view element, size_t bytes);

}  // namespace fake_tensor::dispatch
