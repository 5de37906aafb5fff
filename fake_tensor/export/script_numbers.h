// TorchScript's operations on numbers, for those that are symbolic sizes.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

namespace fake_tensor::script {

// The result of an operator such as "aten::size" or "aten::mul", if it gives numbers and if
// symbolic sizes take part, or `traced` ones, which the script takes for tensors.
std::optional<c10::IValue> on_sizes(std::string_view op, const torch::jit::Stack& inputs,
                                    bool traced);

// A trace holds the other operand of `size * 2` as a constant tensor.
c10::IValue as_number(const c10::IValue& constant);

// Gives each symbolic argument the type that the schema declares.
void adapt_to_schema(const c10::FunctionSchema& schema, torch::jit::Stack& inputs);

}  // namespace fake_tensor::script
