#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>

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

// Each byte of the input has two weights, the first in its high half. For the tensor cores, a word
// holds the first weights of four bytes that lie four apart in a row, and then their second ones.
at::Tensor int4_tiles(const Arguments& arguments) {
  const at::Tensor rows = arguments.tensor("self");
  const int64_t words = arguments["innerKTiles"].toInt() / 2;
  const at::Tensor padded = at::constant_pad_nd(rows, {0, 0, 0, -rows.size(0) & 7});
  // As (tile, group, row, lane, word, pair of bytes, byte)
  const at::Tensor bytes =
      padded.reshape({padded.size(0) / 8, 8, -1, words, 2, 2, 4}).permute({0, 2, 1, 6, 3, 4, 5});
  const at::Tensor halves = at::stack({bytes.bitwise_right_shift(4), bytes.bitwise_and(15)}, 5);
  const at::Tensor packed = halves.select(-1, 0).add(halves.select(-1, 1), /*alpha=*/16);
  return packed.reshape({bytes.size(0), bytes.size(1), 32, 4 * words}).view(c10::kInt);
}

at::Tensor first_result(meta::Substitute substitute, const Arguments& arguments) {
  using enum meta::Substitute;
  if (substitute == kClone) return arguments.tensor("self").clone();
  if (substitute == kBatchNorm) return batch_norm(arguments);
  if (substitute == kInt4Tiles) return int4_tiles(arguments);
  return attention(arguments, substitute == kFlashAttention);
}

}  // namespace

bool run_cpu_substitute(const Plan& plan, torch::jit::Stack& stack) {
  if (plan.traits.substitute == meta::Substitute::kNone) return false;
  stack = {first_result(plan.traits.substitute, {plan, stack})};
  stack.resize(plan.returned_arguments.size(), at::Tensor());
  return true;
}

}  // namespace fake_tensor::dispatch
