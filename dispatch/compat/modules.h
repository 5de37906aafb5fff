// Which torch::nn modules are running. libtorch has no hooks for that, so this redirects the
// methods that it exports. A `forward` that the user's compiler built is not seen.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <vector>

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace fake_tensor::compat {

struct ModuleCall {
  const torch::nn::Module* module;
  uint64_t number;  // differs between two calls of one module
};

// This thread's, the outermost first.
const std::vector<ModuleCall>& running_modules();
void enter_module(const torch::nn::Module& module);
void leave_module();

// From now on the `forward` of libtorch's own modules counts as running.
void follow_forwards();

// While the result lives, so does that of any module in a Sequential within `root`.
std::shared_ptr<void> follow_sequentials(const torch::nn::Module& root);

// From now on `around_move` runs each Module::to that names a device, and `on_step` hears of the
// start and the end of each `step` of libtorch's optimizers.
void follow_training(void (*around_move)(const torch::nn::Module& module,
                                         c10::function_ref<void()> move),
                     void (*on_step)(const void* optimizer, bool has_ended));

}  // namespace fake_tensor::compat
