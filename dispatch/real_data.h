// Keeps real tensors from harm.
#pragma once

#include "dispatch/invocation.h"

namespace fake_tensor::dispatch {

// Throws RealTensorError for a write to a real tensor, and for a real input that the options
// refuse.
void protect_real_data(const Invocation& call);

}  // namespace fake_tensor::dispatch
