// Finds the submodules that a recorded call belongs to.
#pragma once

#include "dispatch/trace/capture/graph.h"

namespace fake_tensor::capture {

class Submodules {
 public:
  // Lists them in the graph. `root` may be null.
  Submodules(const torch::nn::Module* root, Graph& graph);

  // Call it with the value of each weight.
  void add_weight(const std::string& name, ValueId id);

  // Notes the running ones in each node that was added since the last time.
  void mark_new_nodes();

  // Call it last. A Sequential has run where its children did, all of them and in their order.
  void mark_sequentials();

 private:
  Graph& graph_;
  std::shared_ptr<void> following_;
  std::map<const torch::nn::Module*, size_t> positions_;
  // The `forward` of these is in libtorch's headers, so they are known by their weights.
  std::map<std::string, size_t> inline_norms_;
  std::map<ValueId, size_t> owners_;
  std::map<size_t, std::vector<size_t>> sequentials_;  // each with its children
  uint64_t inline_calls_ = 0;
  size_t marked_ = 0;
};

}  // namespace fake_tensor::capture
