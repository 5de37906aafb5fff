// What a substitute is written with. Each family of operators has a file and a table of its own.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/stack.h>

#include <span>

#include "dispatch/core/plan.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch::substitutes {

using at::Tensor;
using Tensors = std::vector<Tensor>;

struct Arguments {
  // None, or an undefined tensor, if the operator has no such argument.
  const c10::IValue& operator[](std::string_view name) const { return plan.argument(stack, name); }
  Tensor tensor(std::string_view name) const {
    return (*this)[name].toOptional<Tensor>().value_or(Tensor());
  }
  // For an argument that the operators of a family call by different names.
  Tensor tensor(std::string_view name, std::string_view other_name) const {
    return tensor(has(name) ? name : other_name);
  }
  bool has(std::string_view name) const {
    const c10::IValue& value = (*this)[name];
    return value.isTensor() ? value.toTensor().defined() : !value.isNone();
  }
  bool flag(std::string_view name) const { return has(name) && (*this)[name].toBool(); }
  int64_t integer(std::string_view name) const { return (*this)[name].toInt(); }
  double real(std::string_view name) const { return has(name) ? (*this)[name].toDouble() : 0; }
  std::vector<c10::SymInt> sizes(std::string_view name) const {
    return (*this)[name].toSymIntVector();
  }
  bool operator_has(std::string_view word) const {
    return plan.name.find(word) != std::string::npos;
  }

  // Zeros in the sizes and dtype that CUDA gives this result. Undefined if it gives no new tensor.
  Tensor blank_result(size_t index) const;

  const Plan& plan;
  const torch::jit::Stack& stack;
  std::span<const Recipe::Output> outputs{};
};

// A function gives the tensors among the operator's results, with lists flattened, in any layout
// and dtype. Those that it leaves out or undefined are unknown. It leaves `out=` to its caller, and
// throws c10::NotImplementedError for arguments that it cannot serve.
struct Substitute {
  using Function = Tensors (*)(const Arguments&);

  // Names with spaces between. "mm" covers every overload, and "mm.dtype" one.
  std::string_view operators;
  // For Options::compute_values: all results, with those that backward needs. Its tensors of half
  // precision arrive as float32.
  Function complete = nullptr;
  // For lazy values and for tracing, and wherever there is no complete one: the first
  // `visible_results`, which a user's code sees.
  Function visible = nullptr;
  size_t visible_results = 1;
};

// Null if the operator has none.
const Substitute* substitute_for(const Plan& plan);

// Runs the operator's own CPU kernel.
Tensors run_kernel(const Plan& plan, torch::jit::Stack stack);

// Dropout inside a fused kernel. Forward draws a seed and saves it among its results, from which
// backward gets the same masks in the same order.
class SeededDropout {
 public:
  static int64_t draw_seed();
  SeededDropout(double probability, int64_t seed);

  bool is_active() const { return probability_ > 0; }
  // The factors for a tensor like this one: zero, or what makes up for the zeros.
  Tensor next_mask(const Tensor& like);

 private:
  double probability_;
  at::Generator generator_;
};

std::span<const Substitute> for_attention();
std::span<const Substitute> for_normalization();
std::span<const Substitute> for_products();
std::span<const Substitute> for_recurrence();

}  // namespace fake_tensor::dispatch::substitutes
