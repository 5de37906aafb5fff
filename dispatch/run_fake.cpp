#include "dispatch/run_fake.h"

#include "dispatch/cache.h"
#include "dispatch/device_rules.h"
#include "dispatch/host.h"
#include "dispatch/infer.h"
#include "dispatch/machine/observer.h"
#include "dispatch/real_data.h"
#include "dispatch/special.h"
#include "dispatch/values/follow.h"
#include "dispatch/values/index_ranges.h"
#include "dispatch/values/questions.h"

namespace fake_tensor::dispatch {
namespace {

void check_emulated(const Invocation& call) {
  const bool strided = call.plan.layout == Plan::kAbsent ||
                       call.arguments[call.plan.layout].isNone() ||
                       call.arguments[call.plan.layout].toLayout() == c10::kStrided;
  // Meta comes this far only when it is set to a fake storage.
  const bool emulated = call.device.is_cuda() || call.device.is_cpu() || call.device.is_meta();
  if (strided && !call.has(Operand::Kind::kForeign) && emulated) return;
  raise(Failure::kUnsupportedOperator,
        c10::str(call.plan.name,
                 ": only dense tensors on cpu and cuda are emulated, and not sparse, quantized, "
                 "nested or MKL-DNN ones or other devices. Run this on real tensors, under "
                 "fake_tensor::Suspend or fake_tensor.suspended()."));
}

// What the operators inside a composite do for themselves.
void finish_direct_call(const Invocation& call, Outputs& outputs) {
  if (call.plan.index_range != nullptr) check_index_ranges(call);
  follow_values(call, outputs);
  // Autograd leaves it to a foreach kernel to count its own writes.
  if (!call.plan.devices_per_position || !call.plan.signature.in_place) return;
  for (const Operand& operand : call.operands) {
    if (operand.written) operand.tensor->unsafeGetTensorImpl()->bump_version();
  }
}

// Whether a shortcut would do all that `run_fake` does for a call with this one's cache key.
bool allows_shortcut(const Invocation& call) {
  const Plan& plan = call.plan;
  return plan.traffic == Traffic::kNone && !plan.random && plan.index_range == nullptr &&
         !needs_finishing(call) && only_passes_on_unknown(call);
}

// A hit would not resize an `out=` tensor.
bool changed_its_arguments(const Invocation& call, const CacheKey& before) {
  const Plan& plan = call.plan;
  const bool keeps_sizes = plan.signature.in_place && (plan.pointwise || plan.copies);
  return plan.writes && !keeps_sizes && CacheKey(call).words() != before.words();
}

void find_outputs(const Invocation& call, Lookup& lookup, Outputs& outputs) {
  if (lookup.found()) {
    lookup.all_outputs(outputs);
    return finish_direct_call(call, outputs);
  }
  // Only a call that passed is in the cache. The operators that a composite calls check for
  // themselves.
  if (call.plan.rule != nullptr || call.plan.kernel != Kernel::kComposite) check_devices(call);
  const uint64_t questions_before = questions_asked();
  const Inferred inferred = infer(call, outputs);
  if (lookup.key().usable() && questions_asked() == questions_before &&
      !changed_its_arguments(call, lookup.key())) {
    lookup.remember(outputs, allows_shortcut(call));
  }
  if (inferred == Inferred::kDirectly) finish_direct_call(call, outputs);
}

void find_outputs(const Invocation& call, Outputs& outputs) {
  const CacheKey key(call);
  Lookup lookup(key, call.operands, call.mode);
  find_outputs(call, lookup, outputs);
}

}  // namespace

bool stays_real(const Invocation& call) {
  const Plan& plan = call.plan;
  if (call.has(Operand::Kind::kFake) || plan.special == Special::kSet) return false;
  if (!call.in_mode) {
    return !call.device.is_cuda() && (!call.operands.empty() || current_mode() == nullptr);
  }
  if (plan.writes || plan.special == Special::kLift) return false;
  return plan.is_view || !plan.returns_tensors;
}

void run_fake(const Invocation& call, Lookup* lookup, Outputs& outputs) {
  check_emulated(call);
  protect_real_data(call);
  const Observation observation;
  if (call.plan.special == Special::kNone || !run_special(call, outputs)) {
    lookup != nullptr ? find_outputs(call, *lookup, outputs) : find_outputs(call, outputs);
    if (needs_finishing(call)) finish_special(call, outputs);
  }
  observation.finish(call, outputs);
}

}  // namespace fake_tensor::dispatch
