// The one header that a file of shape rules includes.
//
//   Results trace(const Call& call) {
//     TORCH_CHECK(call.self().dim() == 2, call.name(), ": expected a matrix");
//     return dense({}, call.self().scalar_type());
//   }
//   const Rules kRules = {{"trace", trace}, {"softmax", softmax, copies("self")}};
#pragma once

#include <functional>
#include <initializer_list>

#include "meta_kernels/call.h"
#include "meta_kernels/dtypes.h"
#include "meta_kernels/layouts.h"
#include "meta_kernels/scratch.h"
#include "meta_kernels/shapes.h"
#include "meta_kernels/spec.h"
#include "meta_kernels/traits.h"

namespace fake_tensor::meta {

using Rule = std::function<Results(const Call&)>;

// In place of a rule, for a row that only has traits: the operator's own kernel gives its results.
inline constexpr std::nullptr_t kOwnKernel = nullptr;

// `names` is a list separated by spaces. "add" covers every overload of add and add_ that is not a
// mere composite of other operators. "add_" covers the in-place ones, and "add.out" or
// "add.default" a single overload. An operator has the one row that names it most narrowly.
// Names outside ATen have their namespace.
struct Row {
  Row(std::string_view its_names, Rule its_rule, Traits its_traits = {},
      ScratchRule its_scratch = nullptr);
  Row(std::string_view its_names, Rule its_rule, ScratchRule its_scratch);

  std::string_view names;
  Rule rule;
  Traits traits;
  // What the CUDA kernel allocates besides its results, and where it waits.
  ScratchRule scratch;
};

// Registers rows while the library loads.
struct Rules {
  // With `are_layers`, each row gets the trait `is_layer`. Those that name no `work` get this one.
  Rules(std::initializer_list<Row> rows, bool are_layers = false, Work work = Work::kElementwise);
};

template <Work kWork, bool kAreLayers = false>
struct RulesOf : Rules {
  RulesOf(std::initializer_list<Row> rows) : Rules(rows, kAreLayers, kWork) {}
};

template <Work kWork>
using LayerRulesOf = RulesOf<kWork, true>;
using LayerRules = LayerRulesOf<Work::kElementwise>;

struct FoundRow {
  const Row* row = nullptr;
  bool names_overload = false;
};
FoundRow find_row(const c10::FunctionSchema& schema);

std::vector<const Row*> all_rows();

}  // namespace fake_tensor::meta
