// The steps of a call, in the order in which they are taken. Each names its source file.
#pragma once

#include "dispatch/values/follow.h"

namespace fake_tensor::dispatch {

class Lookup;

// Registers the interposer, unless that is done. A kernel that passes calls on to it needs it
// first (interposer.cpp).
void install_interposer();

// To be called before each backward pass. In a mode, it keeps the pass on the calling thread, and
// the engine from starting a thread for each virtual device. Those would never get work, and once
// they exist the engine refuses every backward pass in a forked child, real ones too
// (autograd.cpp).
void prepare_engine();

// Runs the operator's own CompositeImplicitAutograd kernel, if that is all it has (infer.cpp).
bool decompose(const Plan& plan, torch::jit::Stack& stack);

// The device that was asked for, else that of the tensors, else the CPU (device_rules.cpp).
c10::Device device_of_call(const Call& call);

// Whether a call of set_ is given a fake storage. Storages say meta, so PyTorch rebuilds their
// tensors by calling set_ on a meta tensor, which must then become fake (special.cpp).
bool sets_fake_storage(const Call& call);

// Computes a call for real if its tensors are known and on the CPU, and for the second only if it
// writes to real ones alone. False, with nothing done, for any other (real_data.cpp).
bool run_on_known_values(const Call& call, torch::jit::Stack& stack);
bool write_known_values(const Call& call, torch::jit::Stack& stack);

// Calls that neither allocate nor touch a fake tensor stay real: views, item(), profiler marks.
// Under a resumed mode, so does all that concerns real tensors alone (run_fake.cpp).
bool stays_real(const Call& call);

// Takes all the steps below, follows the values and tells the observers. `lookup` is null unless
// the caller has just looked in the cache (run_fake.cpp).
void run_fake(const Call& call, Lookup* lookup, Outputs& outputs);

// Throws RealTensorError for a write to a real tensor, and for a real input that the options
// refuse. The second is the part of that for operators with `stores_gradients` (real_data.cpp).
void protect_real_data(const Call& call);
void protect_real_gradient();

// For operators with a `special` trait. If the first gives false, the call is served like any
// other, and then finished if it needs that (special.cpp).
bool run_special(const Call& call, Outputs& outputs);
bool needs_finishing(const Call& call);
void finish_special(const Call& call, const Outputs& outputs);

// Throws PyTorch's error for an operand or a generator on the wrong device (device_rules.cpp).
void check_devices(const Call& call);

// Asks our rule, else libtorch's C++ kernel, else the kernel that a user registered (infer.cpp).
enum class Inferred : uint8_t { kDirectly, kThroughOtherOperators };
Inferred infer(const Call& call, Outputs& outputs);

// Throws what the device would for an index that is out of range, where the indices are known and
// cheap to read (index_ranges.cpp).
void check_index_ranges(const Call& call);

// What the CUDA kernel of a call that was inferred directly does on the way (infer.cpp).
void find_steps(const Call& call, const Outputs& outputs, meta::Steps& steps);

// Under Options::compute_values (compute.cpp). The first takes the place of `follow_values`, and
// the last that of `infer` for a user's operator.
void compute_values(const Call& call, const FreshTensors& fresh);
void make_cpu_results_real(Outputs& outputs);
void run_real_kernel(const Call& call, Outputs& outputs);
// False inside such a kernel, which must then raise an error, so that another is tried.
bool may_give_pointer();

// Makes the tensors that a rule described, or checks and resizes those that the caller supplied
// (apply_specs.cpp).
void apply_specs(const meta::Results& results, const Call& call, Outputs& outputs);

}  // namespace fake_tensor::dispatch
