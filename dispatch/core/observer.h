// How ledgers and other watchers learn of calls.
//
//   struct Counter final : Observer {
//     void on_call(const Event& event) override { ++counts[event.plan.name]; }
//     std::map<std::string, int> counts;
//   };
//   mode.observers.push_back(&counter);
//
// An event is the same whichever route served the call: a rule, a kernel, the cache or the fast
// path. The calls that a composite operator makes come before its own event.
#pragma once

#include <span>

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// While one lives, the calls on this thread are made by this operator's kernel.
class Caller {
 public:
  enum class Calls : bool {
    kRunOnTheDevice,  // as a composite operator's do
    kOnlyFindShapes,  // as a fake kernel's do. Observers are not told of them.
  };

  Caller(const Plan& operator_plan, Calls calls, std::span<const Operand> its_operands = {});
  ~Caller();
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;

  // Null in the user's own code.
  static const Caller* innermost();

  const Plan& plan;
  const std::span<const Operand> operands;  // given for a user's operator
  const Caller* const outer;
  const bool hides_calls;
};

// A call on fake tensors that has succeeded.
struct Event {
  // None if the operator has no such argument.
  const c10::IValue& argument(std::string_view name) const {
    return plan.argument(arguments(), name);
  }

  const Plan& plan;
  std::span<const Operand> operands;
  std::span<const at::Tensor* const> outputs;  // the defined tensors, also from lists
  Mode& mode;
  c10::Device device;
  // All of them, numbers included. The fast path boxes them only when this is called.
  c10::function_ref<c10::ArrayRef<c10::IValue>()> arguments;
  // What the CUDA kernel does on the way (meta_kernels/scratch.h). Empty for most calls.
  std::span<const meta::Step> steps{};
  // The calls that it made did all of its work, and had events of their own.
  bool is_composite = false;
  const Caller* caller = Caller::innermost();
};

class Observer {
 public:
  virtual ~Observer() = default;

  // Runs on the thread that made the call. What it throws, the call throws.
  virtual void on_call(const Event& event) = 0;
  // Only the mode's `profiler` gets this one.
  virtual void before_ledgers(const Event& /*event*/) {}
};

// Every route ends here.
inline void notify(const Event& event) {
  if (event.caller != nullptr && event.caller->hides_calls) return;
  Observer* profiler = event.mode.profiler.load(std::memory_order_acquire);
  if (profiler != nullptr) profiler->before_ledgers(event);
  for (Observer* observer : event.mode.observers) observer->on_call(event);
  if (profiler != nullptr) profiler->on_call(event);
}

}  // namespace fake_tensor::dispatch
