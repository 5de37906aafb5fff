// One call of an operator, as the interposer's steps share it.
#pragma once

#include <absl/container/inlined_vector.h>

#include "dispatch/core/mode.h"
#include "dispatch/core/plan.h"
#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

// A defined tensor among the arguments.
struct Operand {
  const std::string& name_in(const Plan& plan) const {
    return plan.signature.arguments[argument->position];
  }

  enum class Kind : uint8_t {
    kFake,
    kReal,
    kNumber,   // a Python or C++ number, wrapped in a tensor
    kMeta,     // plain meta, or one of PyTorch's own fake tensors
    kForeign,  // nested or MKL-DNN
  };

  const at::Tensor* tensor = nullptr;
  FakeStorage* storage = nullptr;  // null unless fake and dense
  const TensorArgument* argument = nullptr;
  uint32_t index = 0;  // within a list
  Kind kind = Kind::kFake;
  bool written = false;
};

using Outputs = absl::InlinedVector<c10::IValue, 3>;

struct Call {
  // The arguments are the last of `values`.
  Call(const Plan& operator_plan, c10::ArrayRef<c10::IValue> values, Mode& its_mode,
       bool on_cpu_too);

  bool has(Operand::Kind kind) const { return (kinds & (1U << static_cast<int>(kind))) != 0; }

  // None if the operator has no such argument.
  const c10::IValue& argument(std::string_view name) const {
    return plan.argument(arguments, name);
  }

  // A copy of the arguments, with each operand replaced by what `replace` gives for it.
  torch::jit::Stack arguments_with(c10::function_ref<at::Tensor(const Operand&)> replace) const;

  const Plan& plan;
  c10::ArrayRef<c10::IValue> arguments;
  absl::InlinedVector<Operand, 6> operands;
  Mode& mode;
  bool fakes_cpu;  // as in Active
  uint8_t kinds = 0;
  bool symbolic = false;
  bool has_components = false;  // some operand is sparse or quantized
  c10::Device device = c10::kCPU;
};

inline bool is_mask(const at::Tensor& index) {
  return index.defined() &&
         (index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte);
}

// Puts `tensor` where an operand stood, copying a list before its first element is replaced.
void put_operand(c10::IValue& argument, bool is_list, uint32_t index, at::Tensor tensor);

// Calls `visit` with each defined tensor in `values`, lists included.
template <typename Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      if (value.toTensor().defined()) visit(value.toTensor());
    } else if (value.isList()) {
      for_each_tensor(value.toListRef(), visit);
    }
  }
}

}  // namespace fake_tensor::dispatch
