#include "meta_kernels/rnn.h"

#include <c10/core/GradMode.h>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

bool has_any(const Call& call, std::initializer_list<Arg> arguments) {
  return std::ranges::any_of(arguments, [&](Arg argument) { return call.has(argument); });
}

// The fused cells of CUDA.

constexpr int64_t kLstmGates = 4;
constexpr int64_t kGruGates = 3;
// For each hidden value, the GRU cell saves its three gates and two of their inputs.
constexpr int64_t kGruSaved = 5;

Spec widened(const Tensor& state, int64_t factor) {
  return dense({state.sym_size(0), state.sym_size(1) * factor}, state.scalar_type());
}

void check_cell(const Call& call, const char* state, int64_t gates) {
  check_rank(call, state, 2);
  const Shape sizes = widened(call.tensor(state), gates).sizes;
  for (const char* name : {"input_gates", "hidden_gates"}) check_sizes(call, name, sizes);
  if (has_any(call, {"input_bias", "hidden_bias"})) {
    for (const char* name : {"input_bias", "hidden_bias"}) check_sizes(call, name, {sizes[1]});
  }
  check_same_dtype(call, "input_gates", {"hidden_gates", state, "input_bias", "hidden_bias"});
  check_dtype(call, call.self().scalar_type(), {{}, kFloats});
}

Results lstm_cell(const Call& call) {
  check_cell(call, "cx", kLstmGates);
  const Tensor& cx = call.tensor("cx");
  return {contiguous_like(cx), contiguous_like(cx), widened(cx, kLstmGates)};
}

Results gru_cell(const Call& call) {
  check_cell(call, "hx", kGruGates);
  return {contiguous_like(call.tensor("hx")), widened(call.tensor("hx"), kGruSaved)};
}

Result bias_gradient(const Call& call, const Spec& gates) {
  return when(call.flag("has_bias"), dense({gates.sizes[1]}, gates.dtype));
}

Results lstm_cell_backward(const Call& call) {
  if (!has_any(call, {"grad_hy", "grad_cy"})) return Results(3, Absent{});
  const Tensor& cx = check_rank(call, "cx", 2);
  for (const char* name : {"grad_hy", "grad_cy", "cy"}) {
    if (call.has(name)) check_sizes(call, name, cx.sym_sizes());
  }
  const Spec gates = widened(cx, kLstmGates);
  check_sizes(call, "workspace", gates.sizes);
  return {gates, contiguous_like(cx), bias_gradient(call, gates)};
}

Results gru_cell_backward(const Call& call) {
  const Tensor& grad = check_rank(call, "grad_hy", 2);
  check_sizes(call, "workspace", widened(grad, kGruSaved).sizes);
  const Spec gates = widened(grad, kGruGates);
  return {gates, gates, contiguous_like(grad), bias_gradient(call, gates),
          bias_gradient(call, gates)};
}

// cuDNN.

Rnn rnn_in(const Call& call, const SymInt& input_size) {
  const int64_t mode = call.integer("mode");
  TORCH_CHECK(mode >= 0 && mode <= static_cast<int64_t>(RnnMode::kGru), call.name(),
              ": unrecognized cuDNN RNN mode ", mode);
  return {static_cast<RnnMode>(mode), input_size,
          call.size("hidden_size"),   call.size("proj_size"),
          call.integer("num_layers"), call.flag("bidirectional") ? 2 : 1};
}

// Each layer and direction has two matrices, then perhaps two biases, then perhaps a projection.
void check_weights(const Call& call, const Rnn& rnn, const std::vector<Tensor>& weights) {
  const int64_t each = call.integer("weight_stride0");
  const int64_t projections = rnn.proj_size == 0 ? 0 : 1;
  TORCH_CHECK((each == 2 + projections || each == 4 + projections) && rnn.layers > 0 &&
                  std::ssize(weights) == each * rnn.layers * rnn.directions,
              call.name(), ": got an incorrect number of RNN parameters: ", weights.size());
  const SymInt rows = rnn.gates() * rnn.hidden_size;
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    const int64_t role = index % each;
    Shape expected = {rows};
    if (role == 0) expected.push_back(rnn.layer_input_size(index / each / rnn.directions));
    if (role == 1) expected.push_back(rnn.output_size());
    if (role == each - projections) expected = {rnn.proj_size, rnn.hidden_size};
    TORCH_CHECK(weights[index].sym_sizes() == ShapeRef(expected), call.name(),
                ": expected parameter ", index, " to have size ", ShapeRef(expected), ", but got ",
                weights[index].sym_sizes());
  }
}

// Unlike cuDNN, this leaves each weight in its own storage, and so keeps what is known about it.
Results flatten_weight(const Call& call) {
  const Rnn rnn = rnn_in(call, call.size("input_size"));
  const std::vector<Tensor> weights = call.tensors("weight_arr");
  check_weights(call, rnn, weights);
  return dense({rnn.flat_weight_size()}, weights[0].scalar_type());
}

bool is_packed_sequence(const Call& call) { return !call.sizes("batch_sizes").empty(); }

// cuDNN works with time as the outermost dimension; batch_first only transposes what it is shown.
Spec sequence(const Call& call, const SymInt& features) {
  const Tensor& input = call.self();
  Shape sizes = shape_of(input);
  sizes.back() = features;
  const bool transposed = call.flag("batch_first") && !is_packed_sequence(call);
  return transposed ? permuted(sizes, input.scalar_type(), {1, 0, 2})
                    : dense(sizes, input.scalar_type());
}

void check_state(const Call& call, const char* name, const Rnn& rnn, const SymInt& features) {
  const SymInt batch = is_packed_sequence(call)
                           ? call.sizes("batch_sizes")[0]
                           : call.self().sym_size(call.flag("batch_first") ? 0 : 1);
  check_sizes(call, name, {rnn.layers * rnn.directions, batch, features});
  TORCH_CHECK(call.tensor(name).is_contiguous(), call.name(), ": ", name, " is not contiguous");
}

Rnn checked_rnn(const Call& call) {
  const Tensor& input = check_rank(call, "input", is_packed_sequence(call) ? 2 : 3);
  check_dtype(call, input.scalar_type(), {{}, kFloats});
  check_same_dtype(call, "input", {"hx", "cx"});
  Rnn rnn = rnn_in(call, input.sym_size(-1));
  const std::vector<Tensor> weights = call.tensors("weight");
  check_weights(call, rnn, weights);
  for (const Tensor& weight : weights) {
    TORCH_CHECK(weight.dtype() == input.dtype(), call.name(),
                ": Input and parameter tensors are not the same dtype, found input tensor with ",
                input.scalar_type(), " and parameter tensor with ", weight.scalar_type());
  }
  check_state(call, "hx", rnn, rnn.output_size());
  TORCH_CHECK(call.has("cx") == (rnn.mode == RnnMode::kLstm), call.name(),
              ": an LSTM needs cx, and no other network takes it");
  if (call.has("cx")) check_state(call, "cx", rnn, rnn.hidden_size);
  return rnn;
}

// An estimate, since only cuDNN knows the size: each step keeps its gates and one state.
Spec reserve(const Call& call, const Rnn& rnn) {
  if (!call.flag("train")) return dense({0}, c10::kByte);
  const ShapeRef sizes = call.self().sym_sizes();
  const SymInt steps = product(sizes.slice(0, sizes.size() - 1)) * rnn.layers * rnn.directions;
  return dense({steps * rnn.hidden_size * (rnn.gates() + 1) * call.self().element_size()},
               c10::kByte);
}

Results cudnn_rnn(const Call& call) {
  const Rnn rnn = checked_rnn(call);
  const ScalarType dtype = call.self().scalar_type();
  return {sequence(call, rnn.output_size() * rnn.directions), contiguous_like(call.tensor("hx")),
          call.has("cx") ? contiguous_like(call.tensor("cx")) : dense({0}, dtype),
          reserve(call, rnn),
          call.has("weight_buf") ? Result(call.tensor("weight_buf"))
                                 : Result(dense({rnn.flat_weight_size()}, dtype))};
}

Results cudnn_rnn_backward(const Call& call) {
  const std::vector<Tensor> weights = call.tensors("weight");
  if (!has_any(call, {"grad_output", "grad_hy", "grad_cy"})) {
    return {Absent{}, Absent{}, Absent{}, SpecList(weights.size())};
  }
  const Rnn rnn = checked_rnn(call);
  TORCH_CHECK(call.flag("train"), "cudnn RNN backward can only be called in training mode");
  SpecList weight_gradients;
  if (call.flags("output_mask").at(3)) {
    for (const Tensor& weight : weights) weight_gradients.emplace_back(contiguous_like(weight));
  }
  return {sequence(call, rnn.input_size), contiguous_like(call.tensor("hx")),
          call.has("cx") ? Result(contiguous_like(call.tensor("cx"))) : Result(Absent{}),
          std::move(weight_gradients)};
}

// The layers of nn.LSTM on the CPU, which always arrive with time as the first dimension.

// oneDNN starts each part of its workspace on a page and each row on a cache line, and avoids rows
// that are a multiple of 256 elements.
SymInt onednn_workspace_size(const Tensor& input, const SymInt& hidden) {
  const auto row = [&](const SymInt& elements, int64_t bytes) {
    const SymInt padded = round_up(elements, 64 / bytes);
    return (padded % 256 == 0 ? padded + 64 / bytes : padded) * bytes;
  };
  const int64_t bytes = input.element_size();
  const SymInt steps = input.sym_size(0) * input.sym_size(1);
  const SymInt states = 2 * (input.sym_size(0) + 1) * input.sym_size(1);
  const SymInt widest = hidden.max(input.sym_size(2));
  SymInt size = 0;
  for (const SymInt& part :
       {steps * row(kLstmGates * hidden, bytes), steps * row(hidden, bytes),
        states * row(widest, bytes), states * row(widest, bytes), states * hidden * bytes,
        states * row(widest, 4), states * hidden * 4}) {
    size += round_up(part, 4096);
  }
  return size;
}

Results mkldnn_rnn_layer(const Call& call) {
  const SymInt hidden = call.size("hidden_size");
  const Tensor& input = check_rank(call, "input", 3);
  check_dtype(call, input.scalar_type(), {kFloats - c10::kDouble, {}});
  check_same_dtype(call, "input", {"weight0", "weight1"});
  check_sizes(call, "weight0", {kLstmGates * hidden, input.sym_size(2)});
  check_sizes(call, "weight1", {kLstmGates * hidden, hidden});
  Results results = {dense({input.sym_size(0), input.sym_size(1), hidden}, input.scalar_type()),
                     contiguous_like(call.tensor("hx_")), contiguous_like(call.tensor("cx_")),
                     Absent{}};
  if (c10::GradMode::is_enabled()) {
    results.back() = dense({onednn_workspace_size(input, hidden)}, c10::kByte);
  }
  return results;
}

Results mkldnn_rnn_layer_backward(const Call& call) {
  if (!has_any(call, {"grad_output", "grad_hy", "grad_cy"})) return Results(7, Absent{});
  const auto gradient = [&](Arg of) { return contiguous_like(call.tensor(of), c10::kFloat); };
  const Spec bias = dense({kLstmGates * call.size("hidden_size")}, c10::kFloat);
  return {gradient("input"), gradient("weight1"), gradient("weight2"), bias, bias,
          gradient("hx_"),   gradient("cx_tmp")};
}

// The gradients of the weights are written to one buffer. Without biases, they are copied out.
void cudnn_rnn_backward_scratch(const Call& call, Scratch& scratch) {
  if (!scratch.output(0).defined()) return;
  Temporary kept;
  for (const char* name : {"input", "output", "grad_output"}) {
    const Tensor& given = call.has(name) ? call.tensor(name) : call.tensor("output");
    const bool transposes = call.flag("batch_first") && !is_packed_sequence(call);
    const Geometry by_time = transposes ? Geometry(given).transposed(0, 1) : given;
    kept += call.has(name) ? scratch.contiguous(by_time) : scratch.like(by_time);
  }
  kept += scratch.bytes(call.has("grad_hy") ? 0 : Geometry(call.tensor("hx")).bytes());
  kept += scratch.bytes(call.has("cx") && !call.has("grad_cy") ? Geometry(call.tensor("cx")).bytes()
                                                               : 0);
  scratch.results({0, 1, 2});
  if (!call.flags("output_mask").at(3)) return;
  if (call.integer("weight_stride0") < 4) kept += scratch.like(call.tensor("weight_buf"));
  scratch.results();
}

void cudnn_rnn_scratch(const Call& call, Scratch& scratch) {
  const bool transposes = call.flag("batch_first") && !is_packed_sequence(call);
  const Temporary input =
      scratch.contiguous(transposes ? Geometry(call.self()).transposed(0, 1) : call.self());
  scratch.results();
}

const LayerRulesOf<Work::kRecurrent> kRnnRules = {
    {"_thnn_fused_lstm_cell", lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
    {"_cudnn_rnn", cudnn_rnn, cudnn_rnn_scratch},
    {"_cudnn_rnn_backward", cudnn_rnn_backward, cudnn_rnn_backward_scratch},
    {"_cudnn_rnn_flatten_weight", flatten_weight},
    {"mkldnn_rnn_layer", mkldnn_rnn_layer, {.uncacheable = true}},
    {"mkldnn_rnn_layer_backward", mkldnn_rnn_layer_backward},
};

}  // namespace
}  // namespace fake_tensor::meta
