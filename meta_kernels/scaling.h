// The numbers by which a scaled product's arguments describe its scales.
#pragma once

#include <cstdint>

namespace fake_tensor::meta {

// As torch.nn.functional.ScalingType, which older releases of libtorch have no header for.
enum class ScalingType : uint8_t {
  TensorWise,
  RowWise,
  BlockWise1x16,
  BlockWise1x32,
  BlockWise1x128,
  BlockWise128x128,
};

// As SwizzleType.SWIZZLE_32_4_4.
inline constexpr int64_t kCublasSwizzle = 1;

}  // namespace fake_tensor::meta
