// Attention and the RNNs are composite operators that run above the Fake key, and pick their GPU
// kernels through device stubs, not through the dispatcher. libtorch's own CUDA stubs ask the
// driver, and a CPU-only build has none.
#include <ATen/native/RNN.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_cudnn_rnn.h>
#include <ATen/ops/cudnn_is_acceptable_native.h>

#include "dispatch/compat/cuda.h"
#include "dispatch/compat/kernels.h"
#include "dispatch/core/tensor.h"
#include "dispatch/device/machine.h"
#include "meta_kernels/attention_backend.h"
#include "meta_kernels/rnn.h"

// Its header, autocast_mode.h, includes every operator.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
}  // namespace at::autocast

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using at::TensorList;
using meta::RnnMode;

int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const std::optional<Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> /*scale*/, bool enable_gqa) {
  const int capability =
      current_mode() != nullptr ? current_mode()->gpu.capability : Options().gpu.capability;
  return static_cast<int64_t>(meta::choose_attention_backend(
      {query, key, value, mask.value_or(Tensor()), dropout, is_causal, enable_gqa},
      {query.device(), capability}));
}

// What attention does on a device that has no stub.
constexpr auto choose_math = [](const auto&... /*arguments*/) {
  return static_cast<int64_t>(at::SDPBackend::math);
};

struct RnnCall {
  RnnMode mode;
  Tensor input;
  Tensor hx;
  Tensor cx;
  std::vector<Tensor> weights;
  c10::IntArrayRef batch_sizes;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train;
  bool bidirectional;
  bool batch_first;
};

void autocast(RnnCall& call) {
  const auto cast = [](Tensor& tensor) {
    if (tensor.defined() && tensor.is_floating_point() && tensor.scalar_type() != at::kDouble) {
      tensor = tensor.to(at::autocast::get_autocast_dtype(at::kCUDA));
    }
  };
  for (Tensor* tensor : {&call.input, &call.hx, &call.cx}) cast(*tensor);
  for (Tensor& weight : call.weights) cast(weight);
}

std::tuple<Tensor, Tensor, Tensor> run_cudnn(RnnCall call) {
  // libtorch's autocast kernel for this operator needs a cuDNN handle.
  if (!c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA)) autocast(call);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCUDA);

  const c10::SymInt output_size = call.hx.sym_size(2);
  const c10::SymInt hidden_size = call.cx.defined() ? call.cx.sym_size(2) : output_size;
  const bool projects = hidden_size != output_size;
  const meta::Rnn rnn{call.mode,   call.input.sym_size(-1),
                      hidden_size, projects ? output_size : 0,
                      call.layers, call.bidirectional ? 2 : 1};
  // On a GPU the weights are views of this buffer, so it must take no memory of its own.
  const Tensor buffer = call.input.new_empty_strided_symint({rnn.flat_weight_size()}, {0});
  const auto [output, hy, cy, reserve, same_buffer] = at::_cudnn_rnn_symint(
      call.input, call.weights, (call.has_biases ? 4 : 2) + (projects ? 1 : 0), buffer, call.hx,
      call.cx, static_cast<int64_t>(call.mode), rnn.hidden_size, rnn.proj_size, call.layers,
      call.batch_first, call.dropout, call.train, call.bidirectional,
      c10::fromIntArrayRefSlow(call.batch_sizes), /*dropout_state=*/std::nullopt);
  return {output, hy, cy};
}

c10::IntArrayRef values_of(const Tensor& batch_sizes) {
  TORCH_CHECK(batch_sizes.dim() == 1 && batch_sizes.is_cpu() && batch_sizes.is_contiguous(),
              "batch_sizes tensor should be 1D, contiguous and on the CPU");
  return {batch_sizes.const_data_ptr<int64_t>(), static_cast<size_t>(batch_sizes.numel())};
}

// The signatures below are libtorch's. `options` are the last fields of RnnCall.

constexpr auto lstm = [](Tensor& output, Tensor& hy, Tensor& cy, const Tensor& input,
                         TensorList state, TensorList weights, auto... options) {
  std::tie(output, hy, cy) =
      run_cudnn({RnnMode::kLstm, input, state.at(0), state.at(1), weights.vec(), {}, options...});
};

constexpr auto packed_lstm = [](Tensor& output, Tensor& hy, Tensor& cy, const Tensor& data,
                                const Tensor& batch_sizes, TensorList state, TensorList weights,
                                auto... options) {
  std::tie(output, hy, cy) = run_cudnn({RnnMode::kLstm, data, state.at(0), state.at(1),
                                        weights.vec(), values_of(batch_sizes), options..., false});
};

template <RnnMode mode>
constexpr auto rnn = [](Tensor& output, Tensor& hy, const Tensor& input, const Tensor& hx,
                        TensorList weights, auto... options) {
  std::tie(output, hy, std::ignore) =
      run_cudnn({mode, input, hx, {}, weights.vec(), {}, options...});
};

template <RnnMode mode>
constexpr auto packed_rnn = [](Tensor& output, Tensor& hy, const Tensor& data,
                               const Tensor& batch_sizes, const Tensor& hx, TensorList weights,
                               auto... options) {
  std::tie(output, hy, std::ignore) =
      run_cudnn({mode, data, hx, {}, weights.vec(), values_of(batch_sizes), options..., false});
};

// torch::nn's RNNs ask this about each of their parameters, and if all pass, take their addresses
// to flatten them. Operators ask it about their inputs, which are neither vectors nor, as a rule,
// trainable matrices.
bool cudnn_is_acceptable(const Tensor& tensor) {
  const bool is_parameter =
      tensor.dim() == 1 || (tensor.dim() == 2 && tensor.requires_grad() && tensor.is_leaf());
  return !(is_parameter && is_fake(tensor)) && at::native::cudnn_is_acceptable(tensor);
}

void keep_parameters_unflattened() {
  // The Fake key is the first that a call reaches in inference mode.
  for (const auto key : {c10::DispatchKey::AutogradCUDA, c10::DispatchKey::Fake}) {
    compat::new_library("aten", key).impl("cudnn_is_acceptable", TORCH_FN(cudnn_is_acceptable));
  }
}

bool is_fake_argument(const Tensor& tensor) { return tensor.defined() && is_fake(tensor); }
bool is_fake_argument(const auto& /*other*/) { return false; }

// Calls inside a mode, or on fake tensors, go to `emulation`. Others go where they went before, or
// to `otherwise` in a build without CUDA. Each stub has a type of its own, and so its own statics.
template <typename Stub, typename Result, typename... Arguments>
void interpose(at::native::DispatchStub<Result (*)(Arguments...), Stub>& stub, auto emulation,
               auto otherwise) {
  static const auto previous = compat::cuda_function_of(stub);
  static const auto emulated = emulation;
  static const auto absent = otherwise;
  stub.set_cuda_dispatch_ptr([](Arguments... arguments) -> Result {
    if (current_mode() != nullptr || (is_fake_argument(arguments) || ...)) {
      return emulated(arguments...);
    }
    return previous != nullptr ? previous(arguments...) : absent(arguments...);
  });
}

void interpose_rnn(auto& stub, auto emulation) { interpose(stub, emulation, emulation); }

const BeforeMode kInstallDeviceStubs([] {
  namespace native = at::native;
  keep_parameters_unflattened();
  interpose(native::_fused_sdp_choice_stub, choose_attention, choose_math);
  interpose_rnn(native::lstm_cudnn_stub, lstm);
  interpose_rnn(native::lstm_packed_cudnn_stub, packed_lstm);
  interpose_rnn(native::gru_cudnn_stub, rnn<RnnMode::kGru>);
  interpose_rnn(native::gru_packed_cudnn_stub, packed_rnn<RnnMode::kGru>);
  interpose_rnn(native::rnn_tanh_cudnn_stub, rnn<RnnMode::kTanh>);
  interpose_rnn(native::rnn_tanh_packed_cudnn_stub, packed_rnn<RnnMode::kTanh>);
  interpose_rnn(native::rnn_relu_cudnn_stub, rnn<RnnMode::kRelu>);
  interpose_rnn(native::rnn_relu_packed_cudnn_stub, packed_rnn<RnnMode::kRelu>);
});

}  // namespace
}  // namespace fake_tensor::dispatch
