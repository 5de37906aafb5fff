#include "dispatch/values/cpu_substitutes.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/affine_grid_generator.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/ctc_loss.h>
#include <ATen/ops/grid_sampler.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/rnn_relu.h>
#include <ATen/ops/rnn_tanh.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

struct Arguments {
  const c10::IValue& operator[](std::string_view name) const { return plan.argument(stack, name); }
  Tensor tensor(std::string_view name) const {
    return (*this)[name].toOptional<Tensor>().value_or(Tensor());
  }
  std::vector<c10::SymInt> sizes(std::string_view name) const {
    return (*this)[name].toSymIntVector();
  }
  bool operator_has(std::string_view word) const {
    return plan.name.find(word) != std::string::npos;
  }

  const Plan& plan;
  const torch::jit::Stack& stack;
};

Tensors attention(const Arguments& arguments) {
  const Tensor query = arguments.tensor("query");
  const Tensor key = arguments.tensor("key");
  auto mask = arguments["attn_bias"].toOptional<Tensor>();
  if (mask && !mask->defined()) mask.reset();
  const bool is_causal = arguments["is_causal"].toBool();
  const bool is_flash = arguments.operator_has("flash");
  if (is_causal && (is_flash || mask)) {
    const auto positions = [](const Tensor& of) {
      return at::arange(of.sym_size(2), of.options().dtype(c10::kLong));
    };
    // Flash attention's causal mask ends at the last key, where the others' starts at the first.
    const c10::SymInt shift = is_flash ? key.sym_size(2) - query.sym_size(2) : 0;
    const Tensor seen = positions(key) <= positions(query).unsqueeze(1).add(shift);
    mask = mask ? mask->where(seen, -std::numeric_limits<double>::infinity()) : seen;
  }
  return {at::scaled_dot_product_attention(query, key, arguments.tensor("value"), mask,
                                           arguments["dropout_p"].toDouble(), is_causal && !mask,
                                           arguments["scale"].toOptional<double>(),
                                           /*enable_gqa=*/query.sym_size(1) != key.sym_size(1))};
}

Tensors batch_norm(const Arguments& arguments) {
  return {std::get<0>(at::native_batch_norm(
      arguments.tensor("input"), arguments.tensor("weight"), arguments.tensor("bias"),
      arguments.tensor("running_mean"), arguments.tensor("running_var"),
      arguments["training"].toBool(), arguments["exponential_average_factor"].toDouble(),
      arguments["epsilon"].toDouble()))};
}

Tensors convolution(const Arguments& arguments) {
  const bool transposed = arguments.operator_has("transpose");
  Tensor result = at::convolution_symint(
      arguments.tensor("self"), arguments.tensor("weight"), arguments["bias"].toOptional<Tensor>(),
      arguments.sizes("stride"), arguments.sizes("padding"), arguments.sizes("dilation"),
      transposed, transposed ? arguments.sizes("output_padding") : std::vector<c10::SymInt>{0},
      arguments["groups"].toSymInt());
  if (const Tensor z = arguments.tensor("z"); z.defined()) {
    result = result.add(z, arguments["alpha"].toOptional<c10::Scalar>().value_or(1));
  }
  return {arguments.operator_has("relu") ? result.relu() : result};
}

Tensors grid_sampler(const Arguments& arguments) {
  return {at::grid_sampler(arguments.tensor("self"), arguments.tensor("grid"), /*bilinear*/ 0,
                           /*zeros*/ 0, /*align_corners=*/true)};
}

Tensors affine_grid(const Arguments& arguments) {
  const auto size = [&](std::string_view name) { return arguments[name].toInt(); };
  return {at::affine_grid_generator(arguments.tensor("theta"),
                                    {size("N"), size("C"), size("H"), size("W")},
                                    /*align_corners=*/true)};
}

Tensors recurrent(const Arguments& arguments) {
  const Tensor input = arguments.tensor("input");
  const Tensor hx = arguments.tensor("hx");
  const auto run = [&](const auto& state, auto layer) {
    const auto with = [&](const auto& call) {
      return call(state, arguments["weight"].toTensorVector(),
                  /*has_biases=*/arguments["weight_stride0"].toInt() >= 4,
                  arguments["num_layers"].toInt(), arguments["dropout"].toDouble(),
                  arguments["train"].toBool(), arguments["bidirectional"].toBool());
    };
    const std::vector<int64_t> packed = arguments["batch_sizes"].toIntVector();
    const auto results = with([&](const auto&... rest) {
      return packed.empty() ? layer(input, rest..., arguments["batch_first"].toBool())
                            : layer(input, at::tensor(packed), rest...);
    });
    return std::apply([](const auto&... each) { return Tensors{each...}; }, results);
  };
  switch (arguments["mode"].toInt()) {  // as in cudnnRNNMode_t
    case 0:
      return run(hx, [](const auto&... all) { return at::rnn_relu(all...); });
    case 1:
      return run(hx, [](const auto&... all) { return at::rnn_tanh(all...); });
    case 2:
      return run(Tensors{hx, arguments.tensor("cx")},
                 [](const auto&... all) { return at::lstm(all...); });
    default:
      return run(hx, [](const auto&... all) { return at::gru(all...); });
  }
}

Tensor gates_of(const Arguments& arguments, const std::string& side) {
  const Tensor gates = arguments.tensor(side + "_gates");
  const Tensor bias = arguments.tensor(side + "_bias");
  return bias.defined() ? gates + bias : gates;
}

Tensors lstm_cell(const Arguments& arguments) {
  // Input, forget, cell and output
  const Tensors gate = (gates_of(arguments, "input") + gates_of(arguments, "hidden")).chunk(4, 1);
  const Tensor cy = gate[1].sigmoid() * arguments.tensor("cx") + gate[0].sigmoid() * gate[2].tanh();
  return {gate[3].sigmoid() * cy.tanh(), cy};
}

Tensors gru_cell(const Arguments& arguments) {
  // Reset, update and new
  const Tensors x = gates_of(arguments, "input").chunk(3, 1);
  const Tensors h = gates_of(arguments, "hidden").chunk(3, 1);
  const Tensor candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh();
  return {candidate.lerp(arguments.tensor("hx"), (x[1] + h[1]).sigmoid())};
}

Tensors ctc_loss(const Arguments& arguments) {
  return {at::ctc_loss(arguments.tensor("log_probs"), arguments.tensor("targets"),
                       arguments["input_lengths"].toIntVector(),
                       arguments["target_lengths"].toIntVector(), arguments["blank"].toInt(),
                       at::Reduction::None, arguments["zero_infinity"].toBool())};
}

// Each byte of the input has two weights, the first in its high half. For the tensor cores, a word
// holds the first weights of four bytes that lie four apart in a row, and then their second ones.
Tensors int4_tiles(const Arguments& arguments) {
  const Tensor rows = arguments.tensor("self");
  const int64_t words = arguments["innerKTiles"].toInt() / 2;
  const Tensor padded = at::constant_pad_nd(rows, {0, 0, 0, -rows.size(0) & 7});
  // As (tile, group, row, lane, word, pair of bytes, byte)
  const Tensor bytes =
      padded.reshape({padded.size(0) / 8, 8, -1, words, 2, 2, 4}).permute({0, 2, 1, 6, 3, 4, 5});
  const Tensor halves = at::stack({bytes.bitwise_right_shift(4), bytes.bitwise_and(15)}, 5);
  const Tensor packed = halves.select(-1, 0).add(halves.select(-1, 1), /*alpha=*/16);
  return {packed.reshape({bytes.size(0), bytes.size(1), 32, 4 * words}).view(c10::kInt)};
}

Tensors int4_product(const Arguments& arguments) {
  const Tensor tiles = arguments.tensor("mat2");
  const Tensor shifts = at::arange(0, 32, 4, tiles.options());
  // From (tile, group, row, lane, word, half of a byte, byte)
  const Tensor nibbles = tiles.unsqueeze(-1)
                             .bitwise_right_shift(shifts)
                             .bitwise_and(15)
                             .reshape({tiles.size(0), tiles.size(1), 8, 4, tiles.size(3), 2, 4})
                             .permute({0, 2, 1, 4, 6, 3, 5})
                             .reshape({8 * tiles.size(0), -1, arguments["qGroupSize"].toInt()});
  const Tensors scale_and_zero = arguments.tensor("qScaleAndZeros").transpose(0, 1).split(1, 2);
  const Tensor weight = (nibbles - 8) * scale_and_zero[0] + scale_and_zero[1];
  return {at::linear(arguments.tensor("self"), weight.flatten(1))};
}

struct Substitute {
  std::string_view operators;
  Tensors (*compute)(const Arguments&);
  size_t results = 1;
};

constexpr Substitute kSubstitutes[] = {
    {"_pin_memory", [](const Arguments& all) { return Tensors{all.tensor("self").clone()}; }},
    {"_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention",
     attention},
    {"cudnn_batch_norm", batch_norm},
    {"cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu "
     "cudnn_convolution_add_relu",
     convolution},
    {"cudnn_grid_sampler", grid_sampler},
    {"cudnn_affine_grid_generator", affine_grid},
    {"_cudnn_rnn", recurrent, 3},
    {"_thnn_fused_lstm_cell", lstm_cell, 2},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_cudnn_ctc_loss", ctc_loss},
    {"_convert_weight_to_int4pack", int4_tiles},
    {"_weight_int4pack_mm", int4_product},
};

const Substitute* substitute_for(const Plan& plan) {
  constexpr std::string_view kAten = "aten::";
  if (!plan.name.starts_with(kAten)) return nullptr;
  const auto* found = std::ranges::find_if(kSubstitutes, [&](const Substitute& each) {
    return meta::lists(each.operators, std::string_view(plan.name).substr(kAten.size()));
  });
  return found == std::end(kSubstitutes) ? nullptr : found;
}

}  // namespace

Tensors run_cpu_substitute(const Plan& plan, const torch::jit::Stack& arguments) {
  const Substitute* substitute = substitute_for(plan);
  return substitute == nullptr ? Tensors() : substitute->compute({plan, arguments});
}

size_t substituted_results(const Plan& plan) {
  const Substitute* substitute = substitute_for(plan);
  return substitute == nullptr ? 0 : substitute->results;
}

}  // namespace fake_tensor::dispatch
