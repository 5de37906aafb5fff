#include "dispatch/autograd.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/version.h>

#include "dispatch/fake_impl.h"
#include "dispatch/mode.h"

#if TORCH_VERSION_MINOR >= 16
#define FAKE_TENSOR_NEWER_ENGINE_PARAMETERS , bool disallow_implicit_accumulation
#define FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS , disallow_implicit_accumulation
#else
#define FAKE_TENSOR_NEWER_ENGINE_PARAMETERS
#define FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS
#endif

namespace fake_tensor::dispatch {
namespace {

using torch::autograd::edge_list;
using torch::autograd::Engine;
using torch::autograd::variable_list;

struct BorrowingEngine : Engine {
  variable_list execute(const edge_list& roots, const variable_list& gradients, bool keep_graph,
                        bool create_graph, bool accumulate,
                        const edge_list& outputs FAKE_TENSOR_NEWER_ENGINE_PARAMETERS) override {
    std::optional<Scope> scope;
    for (const at::Tensor& gradient : gradients) {
      if (current_mode() != nullptr || !is_fake(gradient)) continue;
      scope.emplace(Scope::Kind::kBorrowed, fake_storage(gradient)->mode());
    }
    prepare_engine(get_base_engine());
    return get_base_engine().execute(roots, gradients, keep_graph, create_graph, accumulate,
                                     outputs FAKE_TENSOR_NEWER_ENGINE_ARGUMENTS);
  }
};

Engine& borrowing_engine() {
  static auto* const engine = new BorrowingEngine();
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

void prepare_engine(Engine& engine) {
  if (current_mode() == nullptr) return;
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const Scope real_devices(Scope::Kind::kSuspended, nullptr);
  engine.initialize_device_threads_pool();
}

void install_engine() {
  if (&Engine::get_default_engine() == &Engine::get_base_engine()) {
    torch::autograd::set_default_engine_stub(&borrowing_engine);
  }
}

}  // namespace fake_tensor::dispatch
