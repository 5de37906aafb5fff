// DistributedDataParallel times its first steps with CUDA events, straight from the driver.
#pragma once

namespace fake_tensor::python {

// Gives it a timer that measures nothing. Call it once, and never with a working GPU.
void replace_ddp_timer();

}  // namespace fake_tensor::python
