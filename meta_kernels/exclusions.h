// The ATen operators that have no shape rule on purpose.
#pragma once

#include <span>
#include <string_view>

namespace fake_tensor::meta {

// Those with this reason need no rule. The engine runs them on the components of their tensors.
inline constexpr std::string_view kOnParts = "it takes or makes sparse or quantized tensors";
// Their composite kernels would reach an assertion of libtorch's, so those are not run either.
inline constexpr std::string_view kNested = "strided nested tensors are not emulated";

struct Exclusion {
  std::string_view reason;
  // Separated by spaces, without "aten::" or an overload. A `*` at either end matches anything.
  std::string_view names;
};

std::span<const Exclusion> exclusions();

bool matches_exclusion(std::string_view pattern, std::string_view name);

// Empty when the operator is not excluded.
std::string_view exclusion_reason(std::string_view name);

}  // namespace fake_tensor::meta
