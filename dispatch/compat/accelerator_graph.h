// at::accelerator::Graph, which torch has from 2.12.
#pragma once

#include <memory>

#include "dispatch/compat/version.h"

#if TORCH_VERSION_MINOR >= 12
#include <ATen/core/GraphImplInterface.h>
#endif

namespace fake_tensor::compat {

#if TORCH_VERSION_MINOR >= 12
template <typename Graph>
struct AcceleratorGraph final : at::GraphImplInterface {
  explicit AcceleratorGraph(std::shared_ptr<Graph> made) : graph(std::move(made)) {}

  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override {
    graph->begin_capture(pool);
  }
  void capture_end() override { graph->end_capture(); }
  void instantiate() override { graph->pools(); }  // which checks that there was a capture
  void replay() override { graph->replay(); }
  void reset() override { graph->reset(); }
  at::MempoolId_t pool() const override { return graph->pools().front(); }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& /*path*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "Graph::debug_dump: a virtual GPU has no kernels to list");
  }

  std::shared_ptr<Graph> graph;
};

using GraphRegistry = std::remove_pointer_t<decltype(at::GraphImplRegistry())>;
inline GraphRegistry::Creator cuda_graphs_of(GraphRegistry& registry);
// An explicit instantiation may name a private member.
template <auto kCreators>
struct GraphRegistryAccess {
  friend GraphRegistry::Creator cuda_graphs_of(GraphRegistry& registry) {
    return (registry.*kCreators)["CUDA"];
  }
};
template struct GraphRegistryAccess<&GraphRegistry::registry_>;
#endif

// Has `make` give CUDA's graphs. Where it gives null, the build's own are used.
template <typename Graph>
void serve_accelerator_graphs([[maybe_unused]] std::shared_ptr<Graph> (*make)()) {
#if TORCH_VERSION_MINOR >= 12
  GraphRegistry& registry = *at::GraphImplRegistry();
  const auto create = [make, real = registry.Has("CUDA") ? cuda_graphs_of(registry) : nullptr](
                          at::GraphImplArgs arguments) -> std::unique_ptr<at::GraphImplInterface> {
    if (auto graph = make()) return std::make_unique<AcceleratorGraph<Graph>>(std::move(graph));
    TORCH_CHECK(real != nullptr, "Graph is not supported on device type: cuda");
    return real(arguments);
  };
  registry.Register("CUDA", create, c10::REGISTRY_PREFERRED);
#endif
}

}  // namespace fake_tensor::compat
