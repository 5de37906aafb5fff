#pragma once

#include <atomic>
#include <thread>

namespace fake_tensor::dispatch {

// For short sections that threads seldom contend for. It takes one atomic operation, where a mutex
// takes two and two calls.
class SpinLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

}  // namespace fake_tensor::dispatch
