// The library's locks. In a forked child, one that a thread of the parent held counts as free.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace fake_tensor::dispatch {

// 1 in the first process, 2 in its children, and so on.
extern std::atomic<uint32_t> fork_depth;

// For short sections that run no code of the user's. It takes one atomic operation, where a mutex
// takes two and two calls.
class SpinLock {
 public:
  void lock() {
    const uint32_t process = fork_depth.load(std::memory_order_relaxed);
    while (holder_.exchange(process, std::memory_order_acquire) == process) {
      std::this_thread::yield();
    }
  }
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<uint32_t> holder_ = 0;
};

// For sections that may take long or run Python, and so a signal handler or a finalizer too. Its
// holder may take it again, and a thread that waits for it lets go of the GIL.
class Lock {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<uint32_t> holder_ = 0;
  int depth_ = 0;
};

}  // namespace fake_tensor::dispatch
