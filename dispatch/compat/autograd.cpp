#include "dispatch/compat/autograd.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "dispatch/compat/version.h"

#if TORCH_VERSION_MINOR >= 16
#define FAKE_TENSOR_NEWER_ENGINE_PARAMETERS , bool disallow_implicit_accumulation
#define FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS , disallow_implicit_accumulation
#else
#define FAKE_TENSOR_NEWER_ENGINE_PARAMETERS
#define FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS
#endif

namespace fake_tensor::compat {
namespace {

using torch::autograd::edge_list;
using torch::autograd::Engine;
using torch::autograd::variable_list;

AroundBackward* around_backward = nullptr;

struct WrappedEngine : Engine {
  variable_list execute(const edge_list& roots, const variable_list& gradients, bool keep_graph,
                        bool create_graph, bool accumulate,
                        const edge_list& outputs FAKE_TENSOR_NEWER_ENGINE_PARAMETERS) override {
    variable_list results;
    around_backward(gradients, [&] {
      results = get_base_engine().execute(roots, gradients, keep_graph, create_graph, accumulate,
                                          outputs FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS);
    });
    return results;
  }
};

Engine& wrapped_engine() {
  static auto* const engine = new WrappedEngine();
  return *engine;
}

}  // namespace

const at::Tensor* leaf_being_accumulated() {
  const auto node = torch::autograd::get_current_node();
  // Only AccumulateGrad has the highest sequence number, which spares most nodes the cast.
  if (!node || node->sequence_nr() != UINT64_MAX) return nullptr;
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  return accumulator != nullptr ? &accumulator->variable : nullptr;
}

bool in_backward() { return static_cast<bool>(torch::autograd::get_current_node()); }

std::optional<uint64_t> running_node() {
  const auto node = torch::autograd::get_current_node();
  return node ? std::optional(node->sequence_nr()) : std::nullopt;
}

const at::Tensor& gradient_in(void* input_buffer, size_t position) {
  return static_cast<torch::autograd::InputBuffer*>(input_buffer)->buffer.at(position);
}

#if TORCH_VERSION_MINOR >= 10
bool is_only_owner(const at::Tensor& tensor) {
  return torch::autograd::impl::is_tensor_stealable(tensor, 1) && tensor.storage().use_count() == 1;
}

_object* python_object_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
}
#else
bool is_only_owner(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.storage().use_count() == 1;
}

_object* python_object_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->pyobj_slot()->_unchecked_untagged_pyobj();
}
#endif

void clear_autocast_cache() { at::autocast::clear_cache(); }

void wrap_backward(AroundBackward* around) {
  if (&Engine::get_default_engine() != &Engine::get_base_engine()) return;
  around_backward = around;
  torch::autograd::set_default_engine_stub(&wrapped_engine);
}

void start_engine_threads() {
  Engine& engine = Engine::get_default_engine();
  const bool wrapped = dynamic_cast<WrappedEngine*>(&engine) != nullptr;
  (wrapped ? Engine::get_base_engine() : engine).initialize_device_threads_pool();
}

}  // namespace fake_tensor::compat
