// The scopes that switch faking on and off for the calling thread.
//
//   {
//     fake_tensor::FakeTensorMode mode;
//     auto x = torch::ones({1 << 20, 1 << 20}, torch::kCUDA);  // fake
//     fake_tensor::Suspend for_real;
//     auto y = torch::ones({3});                               // real
//   }
//
// Modes nest, and the innermost one counts. Other threads are not affected, unless they Join. Fake
// tensors stay usable after their mode ends, on any thread.
#pragma once

#include <memory>
#include <vector>

#include "fake_tensor/ledgers.h"
#include "fake_tensor/options.h"

namespace fake_tensor {

namespace dispatch {
struct Mode;
class Scope;
}  // namespace dispatch

// While one lives, operators on this thread make fake tensors, and refuse to write to real ones.
class FakeTensorMode {
 public:
  [[nodiscard]] explicit FakeTensorMode(Options options = {});
  ~FakeTensorMode();
  FakeTensorMode(const FakeTensorMode&) = delete;
  FakeTensorMode& operator=(const FakeTensorMode&) = delete;

  const Options& options() const;

  // Every answer given so far in place of an unknown value.
  std::vector<Assumption> assumptions() const;

  // Every copy between devices and every implicit synchronization so far.
  std::vector<Transfer> transfers() const;

  // The memory of the GPU with this index.
  MemoryUsage memory(int device = 0) const;

  // These three need Options::profile.
  PeakMemory memory_at_peak(int device = 0) const;
  TimeEstimate estimated_time() const;
  // What the `fake-tensor` command would say of a job that ended now.
  Report report() const;

 private:
  friend class Join;
  std::shared_ptr<dispatch::Mode> mode_;
  std::unique_ptr<dispatch::Scope> scope_;
};

// While one lives, this thread is in another thread's mode, with the same GPUs and ledgers.
class Join {
 public:
  [[nodiscard]] explicit Join(const FakeTensorMode& mode);
  ~Join();
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;

 private:
  std::unique_ptr<dispatch::Scope> scope_;
};

// While one lives, this thread behaves as it does outside any mode.
class Suspend {
 public:
  [[nodiscard]] Suspend();
  ~Suspend();
  Suspend(const Suspend&) = delete;
  Suspend& operator=(const Suspend&) = delete;

 private:
  std::unique_ptr<dispatch::Scope> scope_;
};

}  // namespace fake_tensor
