// CUDA's fused LSTM and GRU cells, and cuDNN's recurrent networks.
#include <ATen/ops/cat.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/rnn_relu.h>
#include <ATen/ops/rnn_tanh.h>
#include <ATen/ops/tensor.h>

#include "dispatch/values/substitute.h"

namespace fake_tensor::dispatch::substitutes {
namespace {

// As in cudnnRNNMode_t
enum class CellKind : uint8_t { kRelu, kTanh, kLstm, kGru };

// The results of one step, and what its backward needs, laid out as CUDA's workspace.
struct Cell {
  Tensor hy;
  Tensor cy{};
  Tensor saved{};
};

struct CellGradients {
  Tensor input_gates;
  Tensor hidden_gates;
  Tensor state{};  // of an LSTM's cx, or of a GRU's hx where it goes round the gates
};

Cell lstm_step(const Tensor& gates, const Tensor& cx, bool saves) {
  const Tensors gate = gates.chunk(4, 1);
  const Tensor input = gate[0].sigmoid();
  const Tensor forget = gate[1].sigmoid();
  const Tensor cell = gate[2].tanh();
  const Tensor output = gate[3].sigmoid();
  const Tensor cy = forget * cx + input * cell;
  return {output * cy.tanh(), cy, saves ? at::cat({input, forget, cell, output}, 1) : Tensor()};
}

Cell gru_step(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hx, bool saves) {
  const Tensors x = input_gates.chunk(3, 1);
  const Tensors h = hidden_gates.chunk(3, 1);
  const Tensor reset = (x[0] + h[0]).sigmoid();
  const Tensor update = (x[1] + h[1]).sigmoid();
  const Tensor candidate = (x[2] + reset * h[2]).tanh();
  return {candidate.lerp(hx, update),
          {},
          saves ? at::cat({reset, update, candidate, hx, h[2]}, 1) : Tensor()};
}

// Each slope is in terms of the function's result.
Tensor sigmoid_slope(const Tensor& result) { return result * (1 - result); }
Tensor tanh_slope(const Tensor& result) { return 1 - result.square(); }

CellGradients lstm_step_backward(const Tensor& grad_hy, const Tensor& grad_cy, const Tensor& cx,
                                 const Cell& cell) {
  // Input, forget, cell and output
  const Tensors gate = cell.saved.chunk(4, 1);
  const Tensor squashed = cell.cy.tanh();
  const Tensor grad = grad_cy + grad_hy * gate[3] * tanh_slope(squashed);
  const Tensor gates =
      at::cat({grad * gate[2] * sigmoid_slope(gate[0]), grad * cx * sigmoid_slope(gate[1]),
               grad * gate[0] * tanh_slope(gate[2]), grad_hy * squashed * sigmoid_slope(gate[3])},
              1);
  return {gates, gates, grad * gate[1]};
}

CellGradients gru_step_backward(const Tensor& grad_hy, const Tensor& workspace) {
  // The reset, update and new gates, hx, and the hidden part of the new gate
  const Tensors saved = workspace.chunk(5, 1);
  const Tensor candidate = grad_hy * (1 - saved[1]) * tanh_slope(saved[2]);
  const Tensor reset = candidate * saved[4] * sigmoid_slope(saved[0]);
  const Tensor update = grad_hy * (saved[3] - saved[2]) * sigmoid_slope(saved[1]);
  return {at::cat({reset, update, candidate}, 1), at::cat({reset, update, candidate * saved[0]}, 1),
          grad_hy * saved[1]};
}

Tensor gradient_or_zeros(const Arguments& arguments, std::string_view name, const Tensor& like) {
  return arguments.has(name) ? arguments.tensor(name) : like.new_zeros(like.sizes());
}

Tensor gates_of(const Arguments& arguments, const std::string& side) {
  const Tensor gates = arguments.tensor(side + "_gates");
  const Tensor bias = arguments.tensor(side + "_bias");
  return bias.defined() ? gates + bias : gates;
}

template <bool kSaves>
Tensors lstm_cell(const Arguments& arguments) {
  const Cell cell = lstm_step(gates_of(arguments, "input") + gates_of(arguments, "hidden"),
                              arguments.tensor("cx"), kSaves);
  return kSaves ? Tensors{cell.hy, cell.cy, cell.saved} : Tensors{cell.hy, cell.cy};
}

template <bool kSaves>
Tensors gru_cell(const Arguments& arguments) {
  const Cell cell = gru_step(gates_of(arguments, "input"), gates_of(arguments, "hidden"),
                             arguments.tensor("hx"), kSaves);
  return kSaves ? Tensors{cell.hy, cell.saved} : Tensors{cell.hy};
}

Tensors lstm_cell_backward(const Arguments& arguments) {
  const Tensor cx = arguments.tensor("cx");
  const CellGradients grad = lstm_step_backward(
      gradient_or_zeros(arguments, "grad_hy", cx), gradient_or_zeros(arguments, "grad_cy", cx), cx,
      {{}, arguments.tensor("cy"), arguments.tensor("workspace")});
  return {grad.input_gates, grad.state, grad.input_gates.sum(0)};
}

Tensors gru_cell_backward(const Arguments& arguments) {
  const auto [input, hidden, hx] =
      gru_step_backward(arguments.tensor("grad_hy"), arguments.tensor("workspace"));
  return {input, hidden, hx, input.sum(0), hidden.sum(0)};
}

Tensors network_outputs(const Arguments& arguments) {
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
  switch (static_cast<CellKind>(arguments.integer("mode"))) {
    case CellKind::kRelu:
      return run(hx, [](const auto&... all) { return at::rnn_relu(all...); });
    case CellKind::kTanh:
      return run(hx, [](const auto&... all) { return at::rnn_tanh(all...); });
    case CellKind::kLstm:
      return run(Tensors{hx, arguments.tensor("cx")},
                 [](const auto&... all) { return at::lstm(all...); });
    default:
      return run(hx, [](const auto&... all) { return at::gru(all...); });
  }
}

// A network that runs step by step, and keeps what backward needs. It sees each sequence as a
// packed one: a matrix with the rows of each time step in turn. A pass is one direction of one
// layer.
class Network {
 public:
  Network(const Arguments& arguments, int64_t seed);

  // The output, hy and cy.
  Tensors forward();
  // After `forward`: the gradients of the input, hx, cx and each weight.
  Tensors backward();

 private:
  struct Step {
    int64_t first_row;
    Tensor hx;
    Tensor cx;
    Cell cell{};
  };
  struct Layer {
    Tensor input;
    Tensor dropout_mask;
  };
  // Of one pass. Those that it lacks are undefined.
  struct Weights {
    Tensor input;
    Tensor hidden;
    Tensor input_bias;
    Tensor hidden_bias;
    Tensor projection;
  };

  Weights of_pass(const Tensors& all, int64_t pass) const;
  Tensor as_packed(const Tensor& sequence) const;
  Tensor as_given(const Tensor& packed) const;
  Cell step_forward(const Tensor& input_gates, const Tensor& hidden_gates, const Step& step) const;
  CellGradients step_backward(const Tensor& grad_hy, const Tensor& grad_cy, const Step& step) const;
  // These two take the states, or their gradients, of all passes, and advance that of `pass`.
  Tensor pass_forward(int64_t pass, const Tensor& h, const Tensor& c);
  Tensor pass_backward(int64_t pass, const Tensor& grad_output, const Tensor& grad_h,
                       const Tensor& grad_c, const Weights& grad_weights) const;

  const Arguments& arguments_;
  CellKind kind_;
  int64_t directions_;
  Tensors weights_;
  std::vector<int64_t> batch_sizes_;
  SeededDropout dropout_;
  std::vector<Layer> layers_;
  std::vector<std::vector<Step>> steps_;  // of each pass, in the order that they ran
};

Network::Network(const Arguments& arguments, int64_t seed)
    : arguments_(arguments),
      kind_(static_cast<CellKind>(arguments.integer("mode"))),
      directions_(arguments.flag("bidirectional") ? 2 : 1),
      weights_(arguments["weight"].toTensorVector()),
      batch_sizes_(arguments["batch_sizes"].toIntVector()),
      dropout_(arguments.real("dropout"), seed) {
  if (!batch_sizes_.empty()) return;
  const int64_t time = arguments.flag("batch_first") ? 1 : 0;
  const Tensor input = arguments.tensor("input");
  batch_sizes_.assign(input.size(time), input.size(1 - time));
}

Network::Weights Network::of_pass(const Tensors& all, int64_t pass) const {
  const int64_t count = arguments_.integer("weight_stride0");
  const auto own = [&](int64_t index, bool exists) {
    return exists ? all[pass * count + index] : Tensor();
  };
  return {own(0, true), own(1, true), own(2, count >= 4), own(3, count >= 4),
          own(count - 1, count % 2 == 1)};
}

Tensor Network::as_packed(const Tensor& sequence) const {
  if (sequence.dim() == 2) return sequence;
  return (arguments_.flag("batch_first") ? sequence.transpose(0, 1) : sequence).flatten(0, 1);
}

Tensor Network::as_given(const Tensor& packed) const {
  if (arguments_.tensor("input").dim() == 2) return packed;
  const Tensor by_time = packed.unflatten(0, {std::ssize(batch_sizes_), batch_sizes_.at(0)});
  return arguments_.flag("batch_first") ? by_time.transpose(0, 1) : by_time;
}

Cell Network::step_forward(const Tensor& input_gates, const Tensor& hidden_gates,
                           const Step& step) const {
  if (kind_ == CellKind::kGru) return gru_step(input_gates, hidden_gates, step.hx, /*saves=*/true);
  const Tensor gates = input_gates + hidden_gates;
  if (kind_ == CellKind::kLstm) return lstm_step(gates, step.cx, /*saves=*/true);
  return {kind_ == CellKind::kRelu ? gates.relu() : gates.tanh()};
}

CellGradients Network::step_backward(const Tensor& grad_hy, const Tensor& grad_cy,
                                     const Step& step) const {
  if (kind_ == CellKind::kGru) return gru_step_backward(grad_hy, step.cell.saved);
  if (kind_ == CellKind::kLstm) return lstm_step_backward(grad_hy, grad_cy, step.cx, step.cell);
  const Tensor& hy = step.cell.hy;
  const Tensor gates = grad_hy * (kind_ == CellKind::kRelu ? hy > 0 : tanh_slope(hy));
  return {gates, gates};
}

Tensor Network::pass_forward(int64_t pass, const Tensor& h, const Tensor& c) {
  const Weights weights = of_pass(weights_, pass);
  const Tensor gates = at::linear(layers_.back().input, weights.input, weights.input_bias);
  Tensor output = gates.new_empty({gates.size(0), h.size(2)});
  const bool is_reverse = pass % directions_ == 1;
  std::vector<Step>& steps = steps_.emplace_back();
  int64_t rows_done = 0;
  for (size_t count = 0; count < batch_sizes_.size(); ++count) {
    const int64_t rows = batch_sizes_[is_reverse ? batch_sizes_.size() - 1 - count : count];
    const int64_t first_row = is_reverse ? gates.size(0) - rows_done - rows : rows_done;
    rows_done += rows;
    const Tensor own_h = h[pass].narrow(0, 0, rows);
    const Tensor own_c = c.defined() ? c[pass].narrow(0, 0, rows) : c;
    Step step{first_row, own_h.clone(), c.defined() ? own_c.clone() : c};
    step.cell = step_forward(gates.narrow(0, first_row, rows),
                             at::linear(step.hx, weights.hidden, weights.hidden_bias), step);
    const Tensor& hy = step.cell.hy;
    own_h.copy_(weights.projection.defined() ? at::linear(hy, weights.projection) : hy);
    if (c.defined()) own_c.copy_(step.cell.cy);
    output.narrow(0, first_row, rows).copy_(own_h);
    steps.push_back(std::move(step));
  }
  return output;
}

Tensor Network::pass_backward(int64_t pass, const Tensor& grad_output, const Tensor& grad_h,
                              const Tensor& grad_c, const Weights& grad_weights) const {
  const Weights weights = of_pass(weights_, pass);
  const Tensor& input = layers_[pass / directions_].input;
  const Tensor grad_gates = input.new_empty({input.size(0), weights.input.size(0)});
  for (auto step = steps_[pass].rbegin(); step != steps_[pass].rend(); ++step) {
    const int64_t rows = step->hx.size(0);
    const Tensor own_h = grad_h[pass].narrow(0, 0, rows);
    const Tensor own_c = grad_c.defined() ? grad_c[pass].narrow(0, 0, rows) : grad_c;
    Tensor grad_hy = own_h + grad_output.narrow(0, step->first_row, rows);
    if (weights.projection.defined()) {
      grad_weights.projection.addmm_(grad_hy.t(), step->cell.hy);
      grad_hy = grad_hy.mm(weights.projection);
    }
    const CellGradients grad = step_backward(grad_hy, own_c, *step);
    grad_gates.narrow(0, step->first_row, rows).copy_(grad.input_gates);
    grad_weights.hidden.addmm_(grad.hidden_gates.t(), step->hx);
    if (weights.hidden_bias.defined()) grad_weights.hidden_bias.add_(grad.hidden_gates.sum(0));
    own_h.copy_(grad.hidden_gates.mm(weights.hidden));
    if (kind_ == CellKind::kGru) own_h.add_(grad.state);
    if (kind_ == CellKind::kLstm) own_c.copy_(grad.state);
  }
  grad_weights.input.addmm_(grad_gates.t(), input);
  if (weights.input_bias.defined()) grad_weights.input_bias.add_(grad_gates.sum(0));
  return grad_gates.mm(weights.input);
}

Tensors Network::forward() {
  const Tensor h = arguments_.tensor("hx").clone();
  const Tensor c = arguments_.has("cx") ? arguments_.tensor("cx").clone() : Tensor();
  Tensor data = as_packed(arguments_.tensor("input"));
  for (int64_t layer = 0; layer < arguments_.integer("num_layers"); ++layer) {
    const Tensor mask = layer > 0 && dropout_.is_active() ? dropout_.next_mask(data) : Tensor();
    layers_.push_back({mask.defined() ? data * mask : data, mask});
    Tensors outputs;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      outputs.push_back(pass_forward(layer * directions_ + direction, h, c));
    }
    data = at::cat(outputs, 1);
  }
  return {as_given(data), h, c};
}

Tensors Network::backward() {
  const auto of_state = [&](std::string_view name, const Tensor& state) {
    return state.defined() ? gradient_or_zeros(arguments_, name, state).clone() : state;
  };
  const Tensor grad_h = of_state("grad_hy", arguments_.tensor("hx"));
  const Tensor grad_c = of_state("grad_cy", arguments_.tensor("cx"));
  const Tensors grad_weights =
      c10::fmap(weights_, [](const Tensor& weight) { return weight.new_zeros(weight.sizes()); });
  Tensor grad =
      as_packed(gradient_or_zeros(arguments_, "grad_output", arguments_.tensor("output")));
  for (int64_t layer = std::ssize(layers_) - 1; layer >= 0; --layer) {
    const auto& [input, mask] = layers_[layer];
    const Tensors parts = grad.chunk(directions_, 1);
    grad = input.new_zeros(input.sizes());
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const int64_t pass = layer * directions_ + direction;
      grad += pass_backward(pass, parts[direction], grad_h, grad_c, of_pass(grad_weights, pass));
    }
    if (mask.defined()) grad *= mask;
  }
  Tensors results = {as_given(grad), grad_h, grad_c};
  results.insert(results.end(), grad_weights.begin(), grad_weights.end());
  return results;
}

bool has_dropout(const Arguments& arguments) {
  return arguments.flag("train") && arguments.real("dropout") > 0 &&
         arguments.integer("num_layers") > 1 && arguments.tensor("input").numel() > 0;
}

Tensor seed_in(const Tensor& reserve) {
  return reserve.narrow(0, 0, sizeof(int64_t)).view(c10::kLong);
}

// Only cuDNN can read its reserve and its buffer of weights. The reserve here holds the seed alone.
Tensors network(const Arguments& arguments) {
  const Tensor reserve = arguments.blank_result(3);
  const Tensor weight_buffer = arguments.blank_result(4);
  if (weight_buffer.defined()) weight_buffer.fill_(std::numeric_limits<double>::quiet_NaN());
  Tensors results;
  if (has_dropout(arguments)) {
    const int64_t seed = SeededDropout::draw_seed();
    seed_in(reserve).fill_(seed);
    results = Network(arguments, seed).forward();
  } else {
    results = network_outputs(arguments);
  }
  results.resize(3);
  results.insert(results.end(), {reserve, weight_buffer});
  return results;
}

Tensors network_backward(const Arguments& arguments) {
  const Tensor reserve = arguments.tensor("reserve");
  Network again(arguments, has_dropout(arguments) ? seed_in(reserve).item<int64_t>() : 0);
  again.forward();
  return again.backward();
}

constexpr Substitute kRecurrence[] = {
    {"_thnn_fused_lstm_cell", lstm_cell<true>, lstm_cell<false>, 2},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell<true>, gru_cell<false>},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
    {"_cudnn_rnn", network, network_outputs, 3},
    {"_cudnn_rnn_backward", network_backward},
    // The weights stay where they are, and nn.RNN drops the buffer.
    {"_cudnn_rnn_flatten_weight", [](const Arguments& /*arguments*/) { return Tensors(); }},
};

}  // namespace

std::span<const Substitute> for_recurrence() { return kRecurrence; }

}  // namespace fake_tensor::dispatch::substitutes
