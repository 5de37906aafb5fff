// Pointwise arithmetic, comparisons and special functions of two or three operands.

#include <ATen/OpMathType.h>

#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

using enum Promotion;

void check_alpha(const Call& call, ScalarType dtype) {
  const c10::Scalar alpha = call.scalar("alpha");
  TORCH_CHECK(!alpha.isBoolean() || dtype == c10::kBool, call.name(),
              ": Boolean alpha only supported for Boolean results.");
  TORCH_CHECK(!is_integer(dtype) || alpha.isIntegral(/*includeBool=*/true), call.name(),
              ": For integral input tensors, argument alpha must not be a floating point number.");
  TORCH_CHECK(!alpha.isComplex() || c10::isComplexType(dtype), call.name(),
              ": For non-complex input tensors, argument alpha must not be a complex number.");
  check_parameter_fits(call, "alpha", dtype);
}

void check_subtraction(const Call& call, ScalarType dtype) {
  const bool first = dtype_of(call, 0) == c10::kBool;
  const bool second = dtype_of(call, 1) == c10::kBool;
  TORCH_CHECK_NOT_IMPLEMENTED(!first && !second, "Subtraction, the `-` operator, with ",
                              first && second ? "two bool tensors" : "a bool tensor",
                              " is not supported. Masks have `^` and `~` for this.");
  check_alpha(call, dtype);
}

Results add_relu(const Call& call) {
  constexpr Support kSupport = {(kIntegers - c10::kByte) | kFullFloats, {}};
  check_dtype(call, call.self().scalar_type(), kSupport);
  return Pointwise{kBinary, kCommon, kSupport}(call);
}

Results div(const Call& call) {
  if (!call.has("rounding_mode")) {
    return Pointwise{kBinary, kToFloat, and_cuda_complex_half(kInexact)}(call);
  }
  const std::string_view mode = call.text("rounding_mode");
  TORCH_CHECK(mode == "trunc" || mode == "floor",
              "div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '", mode,
              "'");
  return Pointwise{kBinary, kCommon, kReals}(call);
}

constexpr Support kPowers = and_cuda_complex_half(kNumbers);

Results power_of_number(const Call& call) {
  const c10::Scalar base = call.scalar("self");
  const Tensor& exponent = call.tensor("exponent");
  const ScalarType dtype = result_type({base, exponent});
  if (base.isSymbolic() || !base.equal(1)) check_dtype(call, dtype, kPowers);
  return dense(exponent.sym_sizes(), dtype).castable();
}

Results power_by_number(const Call& call) {
  const Tensor& base = call.self();
  const c10::Scalar exponent = call.scalar("exponent");
  TORCH_CHECK(!is_integer(base.scalar_type()) || !exponent.isIntegral(/*includeBool=*/false) ||
                  exponent.toSymInt() >= 0,
              "Integers to negative integer powers are not allowed.");
  const ScalarType dtype = result_type({base, exponent});
  // The powers 0 and 1 are a fill and a copy, which take any dtype.
  const bool trivial =
      !exponent.isSymbolic() && (exponent.isBoolean() || exponent.equal(0) || exponent.equal(1));
  if (!trivial) {
    check_dtype(call, dtype, kPowers);
    if (!kFullFloats.contains(dtype)) check_fits(exponent, dtype);
  }
  return elementwise(call, {converted(base, dtype)}, dtype).castable();
}

Results pow(const Call& call) {
  if (!call.is_tensor("self")) return power_of_number(call);
  if (!call.is_tensor("exponent")) return power_by_number(call);
  return Pointwise{kBinary, kCommon, kPowers}(call);
}

// libtorch's composite would launch a kernel of its own for integer exponents.
Results ldexp(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& exponent = call.tensor("other");
  const ScalarType dtype = self.scalar_type();
  const bool same_output = !call.has_out() || call.out().scalar_type() == dtype;
  if (!self.is_floating_point() || !is_integer(exponent.scalar_type()) || !same_output) {
    return Results::from_libtorch();
  }
  check_dtype(call, dtype, kFloats);
  check_dtype(call, exponent.scalar_type(), {kIntegers, kIntegers | c10::kBool});
  return preallocated(call, like(self),
                      elementwise(call, {self, exponent}, dtype, ScalarType::Undefined));
}

Results make_complex(const Call& call) {
  Spec spec = Pointwise{kBinary, kNone, kFullFloats | c10::kHalf}.output(call);
  spec.dtype = c10::toComplexType(spec.dtype);
  return spec;
}

void check_value(const Call& call, ScalarType dtype) {
  check_fits(call.scalar("value"), at::toOpMathType(dtype));
}

void check_addcdiv(const Call& call, ScalarType dtype) {
  TORCH_CHECK(!is_integer(dtype_of(call, 1)) || !is_integer(dtype_of(call, 2)),
              "Integer division with addcdiv is no longer supported. Divide with `/` or with "
              "torch.div(..., rounding_mode='trunc'), then add.");
  check_value(call, dtype);
}

Results lerp(const Call& call) {
  constexpr Support kSupport = and_cuda_complex_half(kInexact);
  check_same_dtype(call, "self", {"end"});
  if (!call.is_tensor("weight")) {
    check_fits(call.scalar("weight"), at::toOpMathType(call.self().scalar_type()));
    return Pointwise{kBinary, kCommon, kSupport}(call);
  }
  return Pointwise{kTernary, call.tensor("weight").dim() == 0 ? kCommon : kNone, kSupport}(call);
}

const Pointwise kBitwise{kBinary, kCommon, kIntegers | kWideUnsigned | c10::kBool};

// A number as the base is put on the GPU, and a base of another dtype is converted first.
void pow_scratch(const Call& call, Scratch& scratch) {
  if (!call.is_tensor("self")) {
    scratch.bytes(static_cast<int64_t>(c10::elementSize(call.scalar("self").type())));
  } else if (!call.is_tensor("exponent")) {
    scratch.to(call.self(), result_type({call.self(), call.scalar("exponent")}));
  }
}

const Rules kBinaryRules = {
    {"add",
     Pointwise{kBinary, kCommon, kArithmetic, check_alpha},
     {.stores_gradients = true, .spares_temporary = true}},
    {"sub", Pointwise{kBinary, kCommon, kArithmetic, check_subtraction}},
    {"rsub", Pointwise{kBinaryReversed, kCommon, kArithmetic, check_subtraction}, kTakesCpuScalars},
    {"_add_relu", add_relu},
    {"mul", Pointwise{kBinary, kCommon, {kArithmetic | kWideUnsigned | kFloat8s, kArithmetic}}},
    {"div", div},
    {"floor_divide fmod remainder", Pointwise{kBinary, kCommon, kReals}, kTakesCpuScalars},
    {"pow", pow, pow_scratch},
    {"ldexp", ldexp},
    {"fmax fmin maximum minimum", Pointwise{kBinary, kCommon, kSortable}},
    {"heaviside", Pointwise{kBinary, kNone, kOrdered}, kTakesCpuScalars},
    {"complex polar", make_complex},

    {"bitwise_and", kBitwise, {.values = Values::kAnd}},
    {"bitwise_or", kBitwise, {.values = Values::kOr}},
    {"bitwise_xor", kBitwise},
    {"bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__",
     Pointwise{kBinary, kCommon, kIntegers}, kTakesCpuScalars},
    {"gcd lcm", Pointwise{kBinary, kCommon, kIntegers}, kNoCpuScalars},

    {"eq ne", Pointwise{kBinary, kCompare, kStandard | kWideUnsigned | kFloat8s | complex_halves()},
     kTakesCpuScalars},
    {"ge gt le lt", Pointwise{kBinary, kCompare, kOrdered}, kTakesCpuScalars},
    {"logical_and", Pointwise{kBinary, kCompare, kStandard}, {.values = Values::kAnd}},
    {"logical_or", Pointwise{kBinary, kCompare, kStandard}, {.values = Values::kOr}},
    {"logical_xor", Pointwise{kBinary, kCompare, kStandard}},

    {"atan2 copysign special_xlog1py xlogy", Pointwise{kBinary, kToFloat, kFloats},
     kTakesCpuScalars},
    {"hypot", Pointwise{kBinary, kCommon, kFloats}},
    {"logaddexp2 nextafter", Pointwise{kBinary, kCommon, kFloats}, kNoCpuScalars},
    {"logaddexp", Pointwise{kBinary, kCommon, and_cuda_complex_half(kInexact)}, kNoCpuScalars},
    {"igamma igammac", Pointwise{kBinary, kCommon, {kFloats, kFullFloats}}, kNoCpuScalars},
    {"special_chebyshev_polynomial_t special_chebyshev_polynomial_u "
     "special_chebyshev_polynomial_v special_chebyshev_polynomial_w special_hermite_polynomial_h "
     "special_hermite_polynomial_he special_laguerre_polynomial_l special_legendre_polynomial_p "
     "special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u "
     "special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w special_zeta",
     Pointwise{kBinary, kToFloat, kFullFloats}},

    {"addcmul",
     Pointwise{kTernary, kCommon, {kNumbers | c10::kComplexHalf, kNumbers}, check_value},
     {.same_device = "self tensor1"}},
    {"addcdiv", Pointwise{kTernary, kCommon, kInexact, check_addcdiv}, kNoCpuScalars},
    {"lerp", lerp, {.same_device = "self end"}},
};

}  // namespace
}  // namespace fake_tensor::meta
