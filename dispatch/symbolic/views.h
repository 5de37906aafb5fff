// The common views, whose kernels in libtorch take only plain sizes.
#pragma once

#include "dispatch/capture/layer.h"

namespace fake_tensor::symbolic {

// Runs the call through as_strided, which takes symbolic ones. False for any other operator.
bool run_view(capture::Call& call);

}  // namespace fake_tensor::symbolic
