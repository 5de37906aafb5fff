#pragma once

#include <utility>

namespace fake_tensor::compat {

// This thread's own `T`. Operators still run in exit handlers and in the destructors of globals,
// when a plain thread_local is gone. They get a new `T`, which is never destroyed.
template <typename T>
T& per_thread() {
  thread_local T* object = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(object, nullptr); }
  };
  if (object == nullptr) [[unlikely]] {
    thread_local const Owner owner;
    object = new T();
  }
  return *object;
}

}  // namespace fake_tensor::compat
