// The steps of a call that is to be faked.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

class Lookup;

// Calls that neither allocate nor touch a fake tensor stay real: views, item(), profiler marks.
// Under a borrowed mode, so does all that concerns real tensors alone.
bool stays_real(const Invocation& call);

// Checks the call, finds its outputs, follows their values and tells the ledgers. `lookup` is null
// unless the caller has just looked in the cache.
void run_fake(const Invocation& call, Lookup* lookup, Outputs& outputs);

}  // namespace fake_tensor::dispatch
