// Sets of dtypes, to say which ones an operator's real kernel is built for.
#pragma once

#include "meta_kernels/shapes.h"

namespace fake_tensor::meta {

class Dtypes {
 public:
  constexpr Dtypes() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): `kFloats | c10::kBool` reads as a set.
  constexpr Dtypes(ScalarType dtype) : bits_(uint64_t{1} << static_cast<int>(dtype)) {}

  constexpr bool contains(ScalarType dtype) const { return (bits_ & Dtypes(dtype).bits_) != 0; }
  friend constexpr Dtypes operator|(Dtypes a, Dtypes b) { return Dtypes(a.bits_ | b.bits_); }
  friend constexpr Dtypes operator-(Dtypes a, Dtypes b) { return Dtypes(a.bits_ & ~b.bits_); }

 private:
  constexpr explicit Dtypes(uint64_t bits) : bits_(bits) {}
  uint64_t bits_ = 0;
};

inline constexpr Dtypes kIntegers =
    Dtypes(c10::kByte) | c10::kChar | c10::kShort | c10::kInt | c10::kLong;
inline constexpr Dtypes kWideUnsigned = Dtypes(c10::kUInt16) | c10::kUInt32 | c10::kUInt64;
inline constexpr Dtypes kHalves = Dtypes(c10::kHalf) | c10::kBFloat16;
inline constexpr Dtypes kFullFloats = Dtypes(c10::kFloat) | c10::kDouble;
inline constexpr Dtypes kFloats = kFullFloats | kHalves;
inline constexpr Dtypes kFloat8s = Dtypes(c10::kFloat8_e4m3fn) | c10::kFloat8_e5m2 |
                                   c10::kFloat8_e4m3fnuz | c10::kFloat8_e5m2fnuz |
                                   c10::kFloat8_e8m0fnu;
inline constexpr Dtypes kComplex = Dtypes(c10::kComplexFloat) | c10::kComplexDouble;
inline constexpr Dtypes kReals = kIntegers | kFloats;
inline constexpr Dtypes kInexact = kFloats | kComplex;
inline constexpr Dtypes kOrdered = kReals | c10::kBool;
inline constexpr Dtypes kSortable = kOrdered | kWideUnsigned;
inline constexpr Dtypes kNumbers = kReals | kComplex;
inline constexpr Dtypes kStandard = kNumbers | c10::kBool;
inline constexpr Dtypes kArithmetic = kStandard | c10::kComplexHalf;

// Bool counts as one.
inline bool is_integer(ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/true);
}

// What a kernel takes on each kind of device.
struct Support {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Support(Dtypes both) : cpu(both), cuda(both) {}
  constexpr Support(Dtypes on_cpu, Dtypes on_cuda) : cpu(on_cpu), cuda(on_cuda) {}

  Dtypes on(const Call& call) const { return call.on_cuda() ? cuda : cpu; }

  Dtypes cpu;
  Dtypes cuda;
};

// Throws the error of a kernel that was not built for `dtype`.
inline void check_dtype(const Call& call, ScalarType dtype, Support support) {
  TORCH_CHECK_NOT_IMPLEMENTED(support.on(call).contains(dtype), '"', call.name(),
                              call.on_cuda() ? "_cuda" : "_cpu", "\" not implemented for '",
                              c10::toString(dtype), "'");
}

// Throws unless each of `others` that is defined has the dtype of `first`.
inline void check_same_dtype(const Call& call, Arg first, std::initializer_list<Arg> others) {
  const ScalarType expected = call.tensor(first).scalar_type();
  for (const Arg other : others) {
    const Tensor& tensor = call.tensor(other);
    TORCH_CHECK(!tensor.defined() || tensor.scalar_type() == expected, call.name(),
                ": expected scalar type ", expected, " but found ", tensor.scalar_type());
  }
}

// Throws unless the argument has the sizes and the dtype of `model`.
inline void check_like(const Call& call, const char* argument, Arg model) {
  check_sizes(call, argument, call.tensor(model).sym_sizes());
  check_same_dtype(call, model, {argument});
}

// For an operator that has a kernel on one kind of device only.
inline void check_backend(const Call& call, c10::DeviceType only) {
  TORCH_CHECK_NOT_IMPLEMENTED(call.device().type() == only, "Could not run 'aten::", call.name(),
                              "' with arguments from the '", call.on_cuda() ? "CUDA" : "CPU",
                              "' backend: it has a kernel only for ", only);
}

// For a kernel that returns before it looks at the dtype when `tensor` has no elements.
inline void check_dtype_unless_empty(const Call& call, const Tensor& tensor, Support support) {
  const ScalarType dtype = tensor.scalar_type();
  if (!support.on(call).contains(dtype) && !is_empty(tensor)) check_dtype(call, dtype, support);
}

}  // namespace fake_tensor::meta
