// A dimension whose size may vary.
//
//   const fake_tensor::Dim batch{"batch", 1, 64};
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fake_tensor {

// Dimensions that have the same name have the same size. Both bounds are inclusive.
struct Dim {
  std::string name;
  int64_t min = 1;
  std::optional<int64_t> max = std::nullopt;

  bool operator==(const Dim&) const = default;
};

// Dimension `dim` of input number `input` may have any size in `range`.
struct DynamicDim {
  int64_t input;
  int64_t dim;
  Dim range;
};

}  // namespace fake_tensor
