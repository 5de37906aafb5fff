// Takes the steps of a call that is to be faked.
#include "dispatch/assume/assumptions.h"
#include "dispatch/assume/guesses.h"
#include "dispatch/core/host.h"
#include "dispatch/core/observer.h"
#include "dispatch/device/machine.h"
#include "dispatch/engine/cache.h"
#include "dispatch/engine/steps.h"
#include "dispatch/sparse/run.h"
#include "dispatch/values/raw_memory.h"

namespace fake_tensor::dispatch {
namespace {

void check_emulated(const Call& call) {
  // Meta comes this far only when it is set to a fake storage.
  const bool emulated = call.device.is_cuda() || call.device.is_cpu() || call.device.is_meta();
  if (!call.has(Operand::Kind::kForeign) && emulated) return;
  raise(
      Failure::kUnsupportedOperator,
      c10::str(
          call.plan.name,
          ": strided nested tensors, MKL-DNN tensors, and devices other than cpu and cuda are not "
          "emulated. Run this on real tensors, under ",
          suspend_name(), "."));
}

// Whether the call fails in a child that was forked after its parent had used the GPUs. With lazy
// values, a child that enters a mode again counts as a new process.
bool needs_own_cuda(const Call& call) {
  if (call.plan.is_view) return false;
  if (call.mode.computes) return call.plan.traits.special != Special::kIsPinned;
  const auto is_on_cuda = [](const Operand& operand) { return operand.tensor->is_cuda(); };
  return fork_depth > 1 && !call.fakes_cpu &&
         (call.device.is_cuda() || std::ranges::any_of(call.operands, is_on_cuda));
}

void follow_and_guess(const Call& call, const Outputs& outputs) {
  const Plan& plan = call.plan;
  if (plan.traits.changes_metadata && !call.mode.computes) return;
  const FreshTensors fresh = fresh_tensors(call, outputs);
  if (fresh.empty() && !plan.writes) return;
  if (call.mode.computes && !is_symbolic(call, fresh)) return compute_values(call, fresh);
  if (plan.writes) check_memory_is_writable(call);
  const auto lock = plan.writes ? lock_for_writing(call) : std::unique_lock<Lock>();
  const bool guesses = call.mode.assumes || plan.traits.values == meta::Values::kValidityCheck;
  const auto guess = guesses && !is_symbolic(call, fresh) ? record_guess(call, fresh) : nullptr;
  follow_values(call, fresh);
  if (guess != nullptr) attach_guess(guess, call, fresh);
  if (!plan.writes) return;
  update_memory(call);
  write_assumed_values(call);
}

// The steps that each call inside a composite operator takes for itself.
void finish_direct_call(const Call& call, Outputs& outputs) {
  if (!call.plan.traits.indices.argument.empty()) check_index_ranges(call);
  if (!call.plan.is_view) follow_and_guess(call, outputs);
  // Autograd leaves it to a foreach kernel to count its own writes.
  if (!call.plan.is_foreach || !call.plan.signature.in_place) return;
  for (const Operand& operand : call.operands) {
    if (operand.written) operand.tensor->unsafeGetTensorImpl()->bump_version();
  }
}

// Whether the fast path would do all that `run_fake` does for a call with this one's cache key.
bool allows_fast_path(const Call& call, const Outputs& outputs) {
  if (!call.plan.traits.indices.argument.empty() || needs_finishing(call)) return false;
  return call.plan.is_view || call.plan.traits.values == meta::Values::kUninitialized ||
         (only_passes_on_unknown(call) && !may_start_guess(call, fresh_tensors(call, outputs)));
}

// A hit would not resize an `out=` tensor.
bool changed_its_arguments(const Call& call, const CacheKey& before) {
  const Plan& plan = call.plan;
  const bool keeps_sizes = plan.signature.in_place && (plan.pointwise || plan.copies);
  return plan.writes && !keeps_sizes && CacheKey(call).words() != before.words();
}

Inferred find_outputs(const Call& call, Lookup& lookup, Outputs& outputs, meta::Steps& steps) {
  if (lookup.found()) {
    steps.assign(lookup.steps().begin(), lookup.steps().end());
    lookup.all_outputs(outputs);
    finish_direct_call(call, outputs);
    return Inferred::kDirectly;
  }
  // Only a call that passed is in the cache. The operators that a composite calls check for
  // themselves.
  if (call.plan.rule != nullptr || call.plan.kernel != Kernel::kComposite) check_devices(call);
  const uint64_t reads_before = value_reads();
  // A hit would skip the calls that it made, with their values, checks and events.
  if (infer(call, outputs) == Inferred::kThroughOtherOperators)
    return Inferred::kThroughOtherOperators;
  find_steps(call, outputs, steps);
  if (lookup.key().usable() && value_reads() == reads_before &&
      !changed_its_arguments(call, lookup.key())) {
    lookup.remember(outputs, steps, allows_fast_path(call, outputs));
  }
  finish_direct_call(call, outputs);
  return Inferred::kDirectly;
}

Inferred find_outputs(const Call& call, Outputs& outputs, meta::Steps& steps) {
  // The cache would answer for it with what its fake kernel once gave.
  if (call.mode.computes && call.plan.kernel == Kernel::kUser && call.plan.rule == nullptr &&
      !call.plan.talks_to_ranks && !call.symbolic) {
    run_real_kernel(call, outputs);
    return Inferred::kThroughOtherOperators;
  }
  const CacheKey key(call);
  Lookup lookup(key, call.operands, call.mode);
  return find_outputs(call, lookup, outputs, steps);
}

}  // namespace

bool stays_real(const Call& call) {
  const Plan& plan = call.plan;
  if (call.has(Operand::Kind::kFake)) return false;
  if (call.mode.computes) {
    if (plan.traits.special == Special::kIsPinned) return !call.operands[0].tensor->has_storage();
    return !call.device.is_cuda() &&
           !(plan.traits.special == Special::kSet && sets_fake_storage(call));
  }
  if (plan.traits.special == Special::kSet) return false;
  if (!call.fakes_cpu) {
    if (ended_elsewhere()) return true;
    return !call.device.is_cuda() && (!call.operands.empty() || current_mode() == nullptr);
  }
  // PyTorch's tracers bring the sizes of their wrapper subclasses up to date in this way.
  if (plan.traits.changes_metadata &&
      call.operands[0].tensor->key_set().has(c10::DispatchKey::Python)) {
    return true;
  }
  if (plan.writes || plan.traits.special == Special::kLift) return false;
  return plan.is_view || !plan.returns_tensors;
}

void run_fake(const Call& call, Lookup* lookup, Outputs& outputs) {
  check_emulated(call);
  if (needs_own_cuda(call)) machine_of(call.mode).check_not_forked();
  if (!call.mode.computes) protect_real_data(call);
  if (needs_components(call)) {
    if (!call.plan.talks_to_ranks) return run_on_components(call, outputs, &check_devices);
    infer(call, outputs);
    return;
  }
  meta::Steps steps;
  Inferred inferred = Inferred::kDirectly;
  if (call.plan.traits.special == Special::kNone || !run_special(call, outputs)) {
    inferred = lookup != nullptr ? find_outputs(call, *lookup, outputs, steps)
                                 : find_outputs(call, outputs, steps);
    if (needs_finishing(call)) finish_special(call, outputs);
    if (call.mode.computes) make_cpu_results_real(outputs);
  }
  c10::SmallVector<const at::Tensor*, 4> tensors;
  for_each_tensor(outputs, [&](const at::Tensor& tensor) { tensors.push_back(&tensor); });
  const auto arguments = [&] { return call.arguments; };
  notify({call.plan, call.operands, tensors, call.mode, call.device, arguments, steps,
          inferred == Inferred::kThroughOtherOperators});
}

}  // namespace fake_tensor::dispatch
