// What is known about the bytes of a fake storage.
#pragma once

#include <cstdint>
#include <memory>

#include "dispatch/core/host.h"

namespace fake_tensor::dispatch {

struct Plan;
struct Recipe;

// Where a value became unknown.
struct Unknown {
  enum class Reason : uint8_t {
    kUninitialized,
    kRandom,
    kTooLarge,
    kTooLong,
    kOpaque,
    kSymbolic,
    kCudaGraph,
    kCompiledKernel,
    kPlaceholder,
  };

  const Plan* origin = nullptr;
  // The operator that wrote this over a known value, if one did.
  const Plan* writer = nullptr;
  Reason reason = Reason::kUninitialized;
  // The outcome of one of PyTorch's own checks, which is best assumed to be true.
  bool is_validity_check = false;

  Problem explain() const;
};

struct Contents {
  // How to compute the bytes, as result number `slot` of the recipe. Null when they are unknown.
  std::shared_ptr<Recipe> recipe{};
  uint32_t slot = 0;
  // Also says why a costly recipe is computed only for a save (values/recipe.h).
  Unknown unknown{};
};

}  // namespace fake_tensor::dispatch
