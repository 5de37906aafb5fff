#include "dispatch/core/locks.h"

#include <pthread.h>

#include "dispatch/core/host.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {
namespace {

// A Lock's holder has the process in its upper bits, and the thread in these.
constexpr uint32_t kThreadBits = 24;

uint32_t this_thread() {
  static std::atomic<uint32_t> threads = 0;
  thread_local const uint32_t number = ++threads % (1U << kThreadBits);
  return (fork_depth.load(std::memory_order_relaxed) << kThreadBits) | number;
}

const BeforeMode kInstallLocks([] { pthread_atfork(nullptr, nullptr, [] { ++fork_depth; }); });

}  // namespace

std::atomic<uint32_t> fork_depth = 1;

void Lock::lock() {
  const uint32_t me = this_thread();
  uint32_t holder = holder_.load(std::memory_order_relaxed);
  if (holder == me) {
    ++depth_;
    return;
  }
  const auto take = [&] {
    holder = holder_.load(std::memory_order_relaxed);
    const bool is_free = holder >> kThreadBits != me >> kThreadBits;
    return is_free && holder_.compare_exchange_strong(holder, me, std::memory_order_acquire);
  };
  if (!take()) {
    host().while_blocked([&] {
      while (!take()) {
        if (holder >> kThreadBits == me >> kThreadBits) holder_.wait(holder);
      }
    });
  }
  depth_ = 1;
}

void Lock::unlock() {
  if (--depth_ > 0) return;
  holder_.store(0);
  holder_.notify_all();
}

}  // namespace fake_tensor::dispatch
