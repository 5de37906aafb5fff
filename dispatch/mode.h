// The state of a mode, and which mode each thread is in.
#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "fake_tensor/options.h"

namespace fake_tensor::dispatch {

class Machine;
struct Recipe;

inline constexpr int kMaxDevices = 64;

// Shared by the guard and by every tensor made under it, so it outlives the guard.
struct Mode : std::enable_shared_from_this<Mode> {
  explicit Mode(Options chosen);
  ~Mode();
  Mode(const Mode&) = delete;
  Mode& operator=(const Mode&) = delete;

  Options options;
  const Gpu& gpu = options.gpu;
  std::unique_ptr<Machine> machine;

  std::mutex mutex;  // guards the members below
  std::vector<Assumption> assumptions;
  // The latest draw from the private copy of the CPU generator, and the seed it was copied at.
  std::shared_ptr<Recipe> last_draw;
  uint64_t copied_seed = 0;
};

struct Frame;

// One level of a thread's stack of modes. Ending scopes out of order, or on another thread, is
// safe.
class Scope {
 public:
  enum class Kind : uint8_t {
    kEntered,    // the user's guard
    kBorrowed,   // lent to an operator or a backward pass on fake tensors outside any mode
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
  bool entered = false;  // as opposed to borrowed
};

// The calling thread's innermost scope.
Active active();
inline Mode* current_mode() { return active().mode; }

// For fake tensors that are reached with no scope and belong to no mode.
const std::shared_ptr<Mode>& default_mode();

// Takes this thread out of every mode, as a forked child needs.
void leave_all_modes();

}  // namespace fake_tensor::dispatch
