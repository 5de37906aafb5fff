// Activation functions and dropout, with their backward operators.

#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

using enum Promotion;

void check_approximation(const Call& call, ScalarType /*dtype*/) {
  const std::string_view approximation = call.text("approximate");
  TORCH_CHECK(approximation == "none" || approximation == "tanh", call.name(),
              ": approximate argument must be either none or tanh.");
}

void check_lambda(const Call& call, ScalarType dtype) {
  TORCH_CHECK(call.real("lambd") >= 0, "softshrink: lambda must be in range [0, max] for ", dtype,
              ", but found ", call.real("lambd"));
  check_fits(call.scalar("lambd"), dtype);
}

// With a negative slope, the output no longer tells on which side of zero the input was.
void check_invertible(const Call& call, ScalarType /*dtype*/) {
  const bool from_result = call.flag("is_result") || call.flag("self_is_result");
  TORCH_CHECK(!from_result || call.real(call.has("alpha") ? "alpha" : "negative_slope") >= 0,
              call.name(),
              ": backward calculation is triggered with a negative slope after an in-place "
              "forward call, which is not supported. Call the out-of-place version instead.");
}

void check_threshold(const Call& call, ScalarType dtype) {
  if (kHalves.contains(dtype) && !call.on_cuda()) return;  // the CPU keeps both numbers in float
  check_fits(call.scalar("threshold"), dtype);
  if (call.has("value")) check_fits(call.scalar("value"), dtype);
}

Results hardtanh(const Call& call) {
  Spec clamped = Pointwise{kUnary, kNone, kReals | kWideUnsigned}.output(call);
  check_bounds(call, "min_val", "max_val", clamped.dtype);
  return preallocated(call, like(call.self()), std::move(clamped));
}

Results prelu(const Call& call) {
  return preallocated(call, like(call.self()), Pointwise{kBinary, kNone, kFloats}.output(call));
}

Results prelu_backward(const Call& call) {
  const Spec gradient = Pointwise{{3, {1, 2, 0}}, kNone, kFloats}.output(call);
  return {gradient, gradient};
}

Results rrelu_with_noise(const Call& call) {
  const Tensor& self = call.self();
  check_dtype(call, self.scalar_type(), kFloats);
  if (!call.on_cuda() || call.flag("training")) check_sizes(call, "noise", self.sym_sizes());
  if (call.flag("training")) {
    check_dtype(call, self.scalar_type(), {kFloats - c10::kHalf, kFloats});
    check_same_dtype(call, "self", {"noise"});
  }
  return contiguous_like(self);
}

// Only the CPU saves anything in the second output.
Results log_sigmoid(const Call& call) {
  const Tensor& self = call.self();
  Spec output = Pointwise{kUnary, kNone, kFloats}.output(call);
  if (!call.on_cuda()) return {contiguous_like(self), contiguous_like(self)};
  return {preallocated(call, like(self), std::move(output)),
          when(!call.has_out(), dense({0}, self.scalar_type()))};
}

Results log_sigmoid_backward(const Call& call) {
  const Inputs inputs = call.on_cuda() ? kBinaryReversed : Inputs{3, {1, 2, 0}};
  return preallocated(call, like(call.tensor("grad_output")),
                      Pointwise{inputs, kNone, kFloats}.output(call));
}

// Either half of the tensor that a gated linear unit splits.
Spec half_of(const Call& call, Arg arg) {
  const Tensor& whole = call.tensor(arg);
  TORCH_CHECK(whole.dim() > 0, "glu does not support 0-dimensional tensors");
  const int64_t dim = wrap_dim(call.integer("dim"), whole.dim());
  Spec half = spec_of(whole);
  TORCH_CHECK(half.sizes[dim] % 2 == 0, call.name(),
              ": Halving dimension must be even, but dimension ", dim, " is size ",
              half.sizes[dim]);
  check_dtype(call, half.dtype, kFloats);
  half.sizes[dim] /= 2;
  return half;
}

Results glu(const Call& call) {
  const Spec half = half_of(call, "self");
  return elementwise(call, {half}, half.dtype).castable();
}

Results glu_backward(const Call& call) {
  const Spec half = half_of(call, "self");
  check_same_dtype(call, "self", {"grad_output"});
  check_sizes(call, "grad_output", half.sizes);
  return dense(call.tensor("self").sym_sizes(), half.dtype);
}

Results glu_jvp(const Call& call) {
  check_same_dtype(call, "glu", {"x", "dx"});
  const Spec half = half_of(call, "x");
  const Spec tangent = half_of(call, "dx");
  check_sizes(call, "glu", half.sizes);
  return preallocated(call, like(call.tensor("glu")),
                      elementwise(call, {call.tensor("glu"), half, tangent}, half.dtype));
}

// The tangents of the two halves are joined by `cat`, which keeps a channels-last layout.
Results glu_backward_jvp(const Call& call) {
  const Spec half = half_of(call, "x");
  check_same_dtype(call, "x", {"grad_x", "grad_glu", "dgrad_glu", "dx"});
  check_sizes(call, "grad_glu", half.sizes);
  check_sizes(call, "dgrad_glu", half.sizes);
  return dense(call.tensor("x").sym_sizes(), half.dtype,
               call.tensor("dgrad_glu").suggest_memory_format());
}

Results native_dropout(const Call& call) {
  const Tensor& input = call.self();
  const ScalarType dtype = input.scalar_type();
  const bool training = !call.has("train") || call.flag("train");
  if (!call.on_cuda() && input.sym_numel() == 0) return {converted(input, dtype), like(input)};

  const Spec mask = like(input, c10::kBool);
  if (training && call.on_cuda() && call.real("p") != 1) check_dtype(call, dtype, kFloats);
  if (!training || call.on_cuda()) return {like(input), mask};
  TORCH_CHECK(call.real("p") >= 0 && call.real("p") <= 1,
              "dropout probability has to be between 0 and 1, but got ", call.real("p"));
  check_dtype(call, dtype, kInexact | c10::kComplexHalf);
  return {elementwise(call, {input, mask}, dtype), mask};
}

Results fused_dropout(const Call& call) {
  check_dtype(call, call.self().scalar_type(), {{}, kFloats});
  return {like(call.self()), like(call.self(), c10::kByte)};
}

Spec masked_scale(const Call& call, ScalarType mask_dtype) {
  const Tensor& self = call.self();
  const Tensor& mask = call.tensor("mask");
  TORCH_CHECK(mask.scalar_type() == mask_dtype, call.name(), ": expected a mask of dtype ",
              mask_dtype, ", but got ", mask.scalar_type());
  check_dtype(call, self.scalar_type(), {{}, kFloats});
  return preallocated(call, like(self, std::nullopt, self.suggest_memory_format()),
                      elementwise(call, {self, mask}, self.scalar_type()));
}

Results native_dropout_backward(const Call& call) {
  if (call.on_cuda()) return masked_scale(call, c10::kBool);
  const Spec masked = Pointwise{kBinary, kCommon, kArithmetic}.output(call);
  const Operands scaled = {masked, call.scalar("scale")};
  return elementwise(call, scaled, result_type(scaled));
}

const LayerRules kActivationRules = {
    {"relu", Pointwise{kUnary, kNone, kReals | kWideUnsigned}},
    {"elu hardshrink hardsigmoid hardswish leaky_relu mish softplus",
     Pointwise{kUnary, kNone, kFloats}},
    {"silu", Pointwise{kUnary, kNone, kInexact}},
    {"gelu", Pointwise{kUnary, kNone, kFloats, check_approximation}},
    {"softshrink", Pointwise{kUnary, kNone, kFloats, check_lambda}},
    {"threshold", Pointwise{kUnary, kCommon, kReals, check_threshold}},
    {"hardtanh", hardtanh},

    {"hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward "
     "mish_backward softplus_backward softshrink_backward",
     Pointwise{kBinary, kCommon, kFloats}},
    {"logit_backward", Pointwise{kBinary, kCommon, kFloats}, kNoCpuScalars},
    {"sigmoid_backward tanh_backward", Pointwise{kBinary, kCommon, and_cuda_complex_half(kInexact)},
     kNoCpuScalars},
    {"silu_backward", Pointwise{kBinary, kCommon, {kInexact, kFloats}}, kNoCpuScalars},
    {"gelu_backward", Pointwise{kBinary, kCommon, kFloats, check_approximation}, kNoCpuScalars},
    {"elu_backward", Pointwise{{2, {0, 5}}, kCommon, kFloats, check_invertible}},
    {"leaky_relu_backward", Pointwise{kBinaryReversed, kCommon, kFloats, check_invertible}},
    {"threshold_backward", Pointwise{kBinaryReversed, kCommon, kReals, check_threshold},
     kNoCpuScalars},

    {"_prelu_kernel", prelu},
    {"_prelu_kernel_backward", prelu_backward},
    {"rrelu_with_noise", rrelu_with_noise, {.only_writes = "noise"}},
    {"log_sigmoid_forward", log_sigmoid},
    {"log_sigmoid_backward", log_sigmoid_backward},
    {"glu", glu},
    {"glu_backward", glu_backward},
    {"glu_jvp", glu_jvp},
    {"glu_backward_jvp", glu_backward_jvp},

    {"native_dropout", native_dropout,
     [](const Call& /*call*/, Scratch& scratch) {
       scratch.results({1, 0});
     }},
    {"native_dropout_backward", native_dropout_backward, kNoCpuScalars},
    {"_fused_dropout", fused_dropout},
    {"_masked_scale", [](const Call& call) { return masked_scale(call, c10::kByte); }},
};

}  // namespace
}  // namespace fake_tensor::meta
