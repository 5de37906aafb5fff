// Serves the calls that take or make sparse or quantized tensors.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

bool needs_components(const Call& call);
// A composite operator leaves `check_devices` to the operators that it calls.
void run_on_components(const Call& call, Outputs& outputs, void (*check_devices)(const Call&));
[[noreturn]] void refuse_components(const Call& call, std::string_view cause);

}  // namespace fake_tensor::dispatch
