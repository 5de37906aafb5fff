// Turns what an operator was given and what it returned into the parts of a node.
#pragma once

#include "dispatch/capture/bindings.h"

namespace fake_tensor::capture {

// "torch.ops.aten.add.Tensor"
std::string target_of(const c10::FunctionSchema& schema);

// Call before the operator runs. Arguments that have their default value are left out.
std::vector<Node::Input> record_inputs(const Call& call, Graph& graph, Bindings& bindings);

std::vector<Argument> record_results(const Call& call, Graph& graph, Bindings& bindings);

// Flattens what the program returned into the graph's outputs.
Nesting record_outputs(const c10::IValue& value, Graph& graph,
                       c10::function_ref<ValueId(const at::Tensor&)> find);

}  // namespace fake_tensor::capture
