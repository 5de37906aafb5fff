// Runs one recipe on real bytes.
#pragma once

#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {

// Ends an evaluation that needs bytes that nobody has. It never leaves evaluate.cpp's functions.
struct MissingBytes : std::exception {
  explicit MissingBytes(Problem found) : problem(std::move(found)) {}
  Problem problem;
};

// A real tensor that looks at `bytes` in this way. Throws MissingBytes if it sees a missing one.
at::Tensor view_of(const Bytes& bytes, const Geometry& geometry);

// `sources` has the bytes of each of the recipe's sources, with a null storage for an unknown one.
// A plain copy returns its input's memory.
std::vector<Bytes> run_recipe(Recipe& recipe, std::vector<Bytes> sources);

// Runs a fill or a draw as if its result had so many elements. Gives that result.
at::Tensor run_for_elements(const Recipe& recipe, int64_t elements,
                            const std::vector<Bytes>& sources,
                            const std::optional<at::Generator>& generator = std::nullopt);

}  // namespace fake_tensor::dispatch
