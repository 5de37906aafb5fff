// The rule that pointwise operators share. A row says which arguments are read, how their dtypes
// combine and which dtypes the kernel is built for:
//
//   {"atan2", Pointwise{kBinary, Promotion::kToFloat, kFloats}}
#pragma once

#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {

// The positions of the tensors or numbers that a kernel reads, in the order in which it hands them
// to TensorIterator: when their layouts differ, the earlier one wins.
struct Inputs {
  int count;
  std::array<int, 3> positions;
};
inline constexpr Inputs kUnary = {1, {0}};
inline constexpr Inputs kBinary = {2, {0, 1}};
inline constexpr Inputs kBinaryReversed = {2, {1, 0}};
inline constexpr Inputs kTernary = {3, {0, 1, 2}};

enum class Promotion : uint8_t {
  kNone,     // inputs and output have one dtype
  kCommon,   // the output has the promoted dtype, or any that it casts to
  kToFloat,  // likewise, and integers become the default dtype
  kCompare,  // promoted inputs give bool, or any dtype
  kTest,     // inputs of one dtype give bool
};

struct Pointwise {
  Spec output(const Call& call) const;
  Results operator()(const Call& call) const { return output(call); }

  Inputs inputs;
  Promotion promotion;
  Support support;  // of the dtype that the kernel computes in
  // The operator's own checks, given that dtype.
  void (*check)(const Call&, ScalarType) = nullptr;
};

// ComplexHalf, and its bfloat16 sibling in the versions of libtorch that have one.
inline Dtypes complex_halves() {
  return Dtypes(c10::kComplexHalf) | (c10::toComplexType(c10::kBFloat16) == c10::kComplexFloat
                                          ? c10::kComplexHalf
                                          : c10::toComplexType(c10::kBFloat16));
}

// CUDA builds many kernels for ComplexHalf too.
constexpr Support and_cuda_complex_half(Dtypes both) { return {both, both | c10::kComplexHalf}; }

// The dtype of an argument that is a tensor in some overloads and a number in others.
ScalarType dtype_of(const Call& call, Arg arg);

// Throws as a kernel does when it converts `value` to `dtype`, such as -1e9 to half.
void check_fits(const c10::Scalar& value, ScalarType dtype);

// As `check_fits`, for `fill_` and the factories built on it.
void check_fill_value(const Call& call, const c10::Scalar& value, ShapeRef sizes, ScalarType dtype);

// For kernels that keep their scalars in float for half-precision tensors on CUDA only.
void check_parameter_fits(const Call& call, Arg arg, ScalarType dtype);

// For the numbers that clamp a tensor. One that lies beyond every integer of `dtype`, on the side
// where it cuts nothing off, is ignored.
void check_bounds(const Call& call, Arg lower, Arg upper, ScalarType dtype);

// For kernels that allocate their output up front: TensorIterator then only lays out an `out=`
// tensor, or an output that broadcasting makes larger than `allocated`.
Spec preallocated(const Call& call, Spec allocated, Spec broadcast);

}  // namespace fake_tensor::meta
