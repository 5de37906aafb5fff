// Writes each call that the user's code makes into a graph.
#pragma once

#include "dispatch/trace/capture/bindings.h"
#include "dispatch/trace/capture/submodules.h"

namespace fake_tensor::capture {

// Call before the operator runs. Arguments that have their default value are left out.
std::vector<Node::Input> record_inputs(const BoxedCall& call, Graph& graph, Bindings& bindings);

Argument record_result(const c10::IValue& value, const BoxedCall& call, Graph& graph,
                       Bindings& bindings);

// Flattens what the program returned into the graph's outputs.
Nesting record_outputs(const c10::IValue& value, Graph& graph,
                       c10::function_ref<ValueId(const at::Tensor&)> find);

class Recorder final : public trace::Layer {
 public:
  Recorder(Graph& graph, Submodules& submodules)
      : graph_(graph), submodules_(submodules), bindings_(graph) {}

  Bindings& bindings() { return bindings_; }

  // The value of a tensor that is about to be used.
  ValueId use(const at::Tensor& tensor);

 private:
  // torch::tensor makes an empty CPU tensor and fills it, through its pointer or element by
  // element.
  struct Literal {
    at::Tensor tensor;
    size_t node;
    std::vector<size_t> steps{};
  };

  void on_call(BoxedCall& call) override;
  bool casts_inside(const BoxedCall& call);
  void record(BoxedCall& call);
  Literal* literal_being_filled(const BoxedCall& call);
  void finish_literal(const at::Tensor& tensor);
  void check_fitted_sizes(const std::vector<at::Tensor>& results, const std::string& op);

  Graph& graph_;
  Submodules& submodules_;
  Bindings bindings_;
  std::map<const c10::StorageImpl*, Literal> literals_;
  bool met_autocast_ = false;
};

}  // namespace fake_tensor::capture
