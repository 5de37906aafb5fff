// Sets of dtypes, to say which ones an operator's real kernel is built for.
#pragma once

#include "meta_kernels/call.h"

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
inline constexpr Dtypes kNumbers = kReals | kComplex;
inline constexpr Dtypes kStandard = kNumbers | c10::kBool;

// What a kernel takes on each kind of device.
struct Support {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Support(Dtypes both) : cpu(both), cuda(both) {}
  constexpr Support(Dtypes on_cpu, Dtypes on_cuda) : cpu(on_cpu), cuda(on_cuda) {}

  Dtypes cpu;
  Dtypes cuda;
};

// Throws the error of a kernel that was not built for `dtype`.
inline void check_dtype(const Call& call, ScalarType dtype, Support support) {
  TORCH_CHECK_NOT_IMPLEMENTED((call.on_cuda() ? support.cuda : support.cpu).contains(dtype), '"',
                              call.name(), call.on_cuda() ? "_cuda" : "_cpu",
                              "\" not implemented for '", c10::toString(dtype), "'");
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

}  // namespace fake_tensor::meta
