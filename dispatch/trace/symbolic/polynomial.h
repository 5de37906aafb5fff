// Integer arithmetic in a normal form, and what the declared ranges prove about it.
#pragma once

#include <optional>

#include "dispatch/trace/symbolic/formula.h"

namespace fake_tensor::symbolic {

// Integers become a sum of products, so that two ways to compute a size give the same text.
Formula simplified(Op op, const Formula& left, const Formula& right = nullptr);

// The condition's value if it is provably the same for all sizes in range.
std::optional<bool> proven(const Formula& condition);

}  // namespace fake_tensor::symbolic
