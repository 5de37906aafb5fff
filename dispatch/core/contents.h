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
    kNotComputed,
    kOpaque,
    kSymbolic,
    kCudaGraph,
    kCompiledKernel,
    kSparseProduct,
    kPlaceholder,
  };

  const Plan* origin = nullptr;
  // The operator that wrote this over a known value, if one did.
  const Plan* writer = nullptr;
  Reason reason = Reason::kUninitialized;

  Problem explain() const;
};

struct Contents {
  // How to compute the bytes, as result number `slot` of the recipe. Null when they are unknown.
  std::shared_ptr<Recipe> recipe{};
  uint32_t slot = 0;
  // Also says why a recipe past the bounds is computed only for a save (values/recipe.h).
  Unknown unknown{};
  // How to compute what unknown bytes are assumed to be (assume/guesses.h). Null for zeros.
  std::shared_ptr<Recipe> guess{};
  uint32_t guess_slot = 0;
};

}  // namespace fake_tensor::dispatch
