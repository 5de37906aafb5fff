// The state of a mode, and which mode each thread is in.
#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "dispatch/core/locks.h"
#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

class Observer;
struct Recipe;

inline constexpr int kMaxDevices = 64;

// Where a private copy of the default CPU generator stands (values/draws.cpp).
struct Draws {
  std::shared_ptr<Recipe> last;
  // Where the copy began, if that was the real generator's state.
  std::shared_ptr<Recipe> from_real;
  uint64_t seed = 0;
  // The real generator when the copy was made: how often it had been seeded, and its state's hash.
  uint64_t seedings = 0;
  size_t real_state = 0;
};

// Shared by a FakeTensorMode and by every tensor made under it, which may outlive it.
struct Mode : std::enable_shared_from_this<Mode> {
  // Tests switch the quicker routes off, to show that they change no answer.
  enum class Routes : uint8_t { kAll, kNoFastPath, kNoCache };

  Options options;
  const Gpu& gpu = options.gpu;
  const bool assumes =
      options.unknown_values == UnknownValues::kAssume || options.assume != nullptr;
  const bool computes = options.compute_values;
  Routes routes = Routes::kAll;
  // They hear of each call in this order. Change the list only while no other thread is in the
  // mode.
  std::vector<Observer*> observers;
  // Hears of each call before and after the observers, once somebody has asked for a profile.
  std::atomic<Observer*> profiler = nullptr;

  // The users' modes continue each other's draws. Output inference or an export leaves those alone.
  std::optional<Draws> own_draws;
  // An exported program would not repeat what code does through a tensor's pointer.
  bool is_exporting = false;
  // Functional collectives go to their process groups, and do not only find shapes.
  bool reaches_groups = computes;

  // Indices are assumed to pile up in the first places, and counts and sizes to be their largest.
  bool assumes_worst = false;
  // Whether a count or a size was assumed that could be larger.
  std::atomic<bool> could_be_worse = false;

  SpinLock mutex;  // protects the next two
  // Held by the thread that entered first. One that follows it there may run on for ever.
  std::weak_ptr<void> attention_order;
  std::vector<Assumption> assumptions;

 protected:
  // Every mode is a Machine (device/machine.h).
  explicit Mode(Options chosen);
};

// A thread's current GPU, and the current stream of each. When a mode ends, they are as it found
// them.
struct CurrentDevice {
  c10::DeviceIndex device = 0;
  std::array<c10::StreamId, kMaxDevices> streams{};
};
CurrentDevice& current_device();
inline c10::Stream current_stream(c10::Device cuda) {
  return c10::Stream(c10::Stream::UNSAFE, cuda, current_device().streams[cuda.index()]);
}

// Defined at namespace scope, it has `install` change the process just before the first mode
// begins, or before each. So a program that only loads this library is left alone.
struct BeforeMode {
  enum class When : bool { kFirst, kEach };
  explicit BeforeMode(void (*install)(), When when = When::kFirst);
};

// Whether a mode has ever begun.
bool is_installed();

struct Frame;

// One level of a thread's stack of modes. Ending scopes out of order, or on another thread, is
// safe.
class Scope {
 public:
  enum class Kind : uint8_t {
    kEntered,    // the user's FakeTensorMode
    kResumed,    // for an operator or a backward pass on fake tensors that outlived their mode
    kSuspended,  // no mode
  };

  Scope(Kind kind, std::shared_ptr<Mode> mode);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  std::shared_ptr<Frame> frame_;
};

struct Active {
  Mode* mode = nullptr;
  bool entered = false;    // as opposed to resumed
  bool fakes_cpu = false;  // entered, and not with Options::compute_values
};

// The calling thread's innermost scope.
Active active();
inline Mode* current_mode() { return active().mode; }
inline bool is_faking() { return current_mode() != nullptr; }
inline bool is_computing() { return is_faking() && current_mode()->computes; }

// Whether this thread's mode was ended by another thread, which could not switch our key off here.
bool ended_elsewhere();

// Takes this thread out of every mode that fakes the CPU, as a forked child needs.
void leave_all_modes();

}  // namespace fake_tensor::dispatch
