// The places where the mode reaches into autograd's engine.
#pragma once

namespace at {
class Tensor;
}  // namespace at

namespace torch::autograd {
struct Engine;
}  // namespace torch::autograd

namespace fake_tensor::dispatch {

// The leaf whose gradient this thread is accumulating right now, or null.
const at::Tensor* leaf_being_accumulated();

// To be called before each backward pass. In a mode, it keeps the pass on the calling thread, and
// the engine from starting a thread for each virtual device. Those would never get work, and once
// they exist the engine refuses every backward pass in a forked child, real ones too.
void prepare_engine(torch::autograd::Engine& engine);

// Lets a backward pass from fake tensors borrow their mode when the thread is in none. Python has
// an engine of its own, for which the package does the same.
void install_engine();

}  // namespace fake_tensor::dispatch
