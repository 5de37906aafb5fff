// Where PyTorch's own code works in place on a temporary, it makes a new tensor if it sees a
// subclass or a mode, and so under ours. A GPU would not need that memory, so the ledger hands the
// temporary's block on to the result.
#pragma once

#include "dispatch/core/observer.h"

namespace fake_tensor::dispatch {

// For an operator with the trait `spares_temporary`, before its result is allocated.
void reuse_spared_temporary(const Event& event);

}  // namespace fake_tensor::dispatch
