#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "dispatch/core/plan.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

struct Arguments {
  const c10::IValue& operator[](std::string_view name) const { return plan.argument(stack, name); }
  at::Tensor tensor(std::string_view name) const {
    return (*this)[name].toOptional<at::Tensor>().value_or(at::Tensor());
  }

  const Plan& plan;
  const torch::jit::Stack& stack;
};

// Dropout does not come this far: draws on cuda are unknown.
at::Tensor attention(const Arguments& arguments, bool flash) {
  const at::Tensor query = arguments.tensor("query");
  const at::Tensor key = arguments.tensor("key");
  TORCH_CHECK(!flash || query.size(2) == key.size(2) || !arguments["is_causal"].toBool(),
              "it aligns a causal mask in its own way");
  return at::scaled_dot_product_attention(
      query, key, arguments.tensor("value"), arguments["attn_bias"].toOptional<at::Tensor>(),
      /*dropout_p=*/0, arguments["is_causal"].toBool(), arguments["scale"].toOptional<double>(),
      /*enable_gqa=*/query.size(1) != key.size(1));
}

at::Tensor batch_norm(const Arguments& arguments) {
  return std::get<0>(at::native_batch_norm(
      arguments.tensor("input"), arguments.tensor("weight"), arguments.tensor("bias"),
      arguments.tensor("running_mean"), arguments.tensor("running_var"),
      arguments["training"].toBool(), arguments["exponential_average_factor"].toDouble(),
      arguments["epsilon"].toDouble()));
}

}  // namespace

bool run_cpu_substitute(const Plan& plan, torch::jit::Stack& stack) {
  using enum meta::Substitute;
  const Arguments arguments{plan, stack};
  const meta::Substitute substitute = plan.traits.substitute;
  if (substitute == kNone) return false;
  stack = {substitute == kClone       ? arguments.tensor("self").clone()
           : substitute == kBatchNorm ? batch_norm(arguments)
                                      : attention(arguments, substitute == kFlashAttention)};
  stack.resize(plan.returned_arguments.size(), at::Tensor());
  return true;
}

}  // namespace fake_tensor::dispatch
