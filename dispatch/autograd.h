// The two places where the mode reaches into autograd's engine.
#pragma once

namespace at {
class Tensor;
}  // namespace at

namespace fake_tensor::dispatch {

// The leaf whose gradient this thread is accumulating right now, or null.
const at::Tensor* leaf_being_accumulated();

// Lets a backward pass from fake tensors borrow their mode when the thread is in none. Python has
// an engine of its own, for which the package does the same.
void install_engine();

}  // namespace fake_tensor::dispatch
