#pragma once

#include <c10/core/Storage.h>

#include <string_view>

namespace fake_tensor::dispatch {

// A storage that repeats `element`, whose size is a power of two. A large one takes memory only for
// the pages that are used, so that one number of a huge constant costs little.
c10::Storage repeated_memory(std::string_view element, size_t bytes);

// Zeros that take memory only where they are written. `on_free` gets their address at the end.
c10::Storage new_pages(size_t bytes, int protection, std::function<void(void*)> on_free);

}  // namespace fake_tensor::dispatch
