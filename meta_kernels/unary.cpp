// Pointwise functions of one tensor.

#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

using enum Promotion;

void check_negation(const Call& /*call*/, ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(dtype != c10::kBool,
                              "Negation, the `-` operator, on a bool tensor is not supported. To "
                              "invert a mask, use `~` or `logical_not()`.");
}

void check_order(const Call& call, ScalarType /*dtype*/) {
  TORCH_CHECK(call.integer("n") >= 0, "polygamma(n, x) does not support negative n.");
}

Results round(const Call& call) {
  // Integers are copied, unless there are decimals to round to.
  const Dtypes dtypes = call.has("decimals") ? kFloats : kReals | kWideUnsigned;
  return Pointwise{kUnary, kNone, dtypes}(call);
}

bool gives_real_part(const Call& call) {
  return call.self().is_complex() && !(call.has_out() && call.out().is_complex());
}

// The kernels write complex numbers, whose real parts are then copied out.
Spec real_part(const Call& call, Support support) {
  const ScalarType dtype = call.self().scalar_type();
  TORCH_CHECK(!call.in_place(), "In-place ", call.name(), " is not supported for complex tensors.");
  check_dtype(call, dtype, support);
  return dense(call.self().sym_sizes(), c10::toRealValueType(dtype)).castable();
}

Results abs(const Call& call) {
  constexpr Dtypes kSigned = kNumbers | c10::kComplexHalf;
  constexpr Support kSupport = {kSigned | kFloat8s, kSigned | c10::kBool};
  if (!gives_real_part(call)) return Pointwise{kUnary, kNone, kSupport}(call);
  Spec real = real_part(call, kSupport);
  return call.has_out() ? real : like(call.self(), real.dtype);
}

Results angle(const Call& call) {
  constexpr Support kSupport = and_cuda_complex_half(kInexact);
  if (gives_real_part(call)) return real_part(call, kSupport);
  return Pointwise{kUnary, kToFloat, kSupport}(call);
}

Results logical_not(const Call& call) {
  check_dtype(call, call.self().scalar_type(), kStandard);
  return elementwise(call, {call.self()}, c10::kBool, ScalarType::Undefined).castable();
}

Results nan_to_num(const Call& call) {
  if (is_integer(call.self().scalar_type())) return contiguous_like(call.self());
  return Pointwise{kUnary, kNone, kInexact}(call);
}

Results frexp(const Call& call) {
  const Spec mantissa = Pointwise{kUnary, kNone, kFloats}.output(call);
  return {mantissa, strided(mantissa.sizes, mantissa.strides, c10::kInt)};
}

Results mvlgamma_out(const Call& call) {
  const ScalarType dtype = call.self().scalar_type();
  check_dtype(call, dtype, kReals | kWideUnsigned);
  TORCH_CHECK(call.integer("p") >= 1, "mvlgamma: p has to be greater than or equal to 1");
  return dense(call.self().sym_sizes(), floating(dtype)).castable();
}

void real_part_scratch(const Call& call, Scratch& scratch) {
  if (gives_real_part(call)) scratch.like(call.self());
}

const Rules kUnaryRules = {
    {"acos acosh asin asinh atan atanh cos cosh exp log rsqrt sigmoid sin sinh sqrt tan tanh",
     Pointwise{kUnary, kToFloat, and_cuda_complex_half(kInexact)}},
    {"exp2 expm1 log10 log1p log2 reciprocal sinc", Pointwise{kUnary, kToFloat, kInexact}},
    {"digamma erf erfc erfinv i0 lgamma logit special_entr special_i0e special_i1 special_i1e",
     Pointwise{kUnary, kToFloat, kFloats}},
    {"special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 "
     "special_erfcx special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1 "
     "special_modified_bessel_k0 special_modified_bessel_k1 special_ndtri "
     "special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 "
     "special_spherical_bessel_j0",
     Pointwise{kUnary, kToFloat, kFullFloats}},
    {"polygamma.default polygamma.out", Pointwise{{1, {1}}, kToFloat, kFloats, check_order}},
    {"ceil floor trunc", Pointwise{kUnary, kNone, kReals | kWideUnsigned}},
    {"round", round},
    {"frac", Pointwise{kUnary, kNone, kFloats}},
    {"neg", Pointwise{kUnary, kNone, kArithmetic, check_negation}},
    {"sign", Pointwise{kUnary, kNone, kOrdered}},
    {"sgn conj_physical.out conj_physical_", Pointwise{kUnary, kNone, kArithmetic}},
    {"bitwise_not", Pointwise{kUnary, kNone, kIntegers | c10::kBool}},
    {"isneginf isposinf signbit", Pointwise{kUnary, kTest, kSortable}},
    {"isnan", Pointwise{kUnary, kTest, kSortable | kComplex | kFloat8s | complex_halves()}},
    {"abs", abs, real_part_scratch},
    {"angle", angle, real_part_scratch},
    {"logical_not", logical_not},
    {"nan_to_num.out", nan_to_num},
    {"frexp.Tensor_out", frexp},
    {"mvlgamma.out", mvlgamma_out},
};

}  // namespace
}  // namespace fake_tensor::meta
