// The one header that a file of shape rules includes.
//
//   Results trace(const Call& call) {
//     TORCH_CHECK(call.self().dim() == 2, call.name(), ": expected a matrix");
//     return dense({}, call.self().scalar_type());
//   }
//   const Rules kRules = {{"trace", trace}};
#pragma once

#include <functional>
#include <initializer_list>

#include "meta_kernels/call.h"
#include "meta_kernels/dtypes.h"
#include "meta_kernels/spec.h"

namespace fake_tensor::meta {

using Rule = std::function<Results(const Call&)>;

// Registers rules for ATen operators while the library loads.
//
// `names` is a list separated by spaces. "add" covers every overload of add and add_ that is not a
// mere composite of other operators. "add_" covers the in-place ones, and "add.out" or
// "add.default" a single overload. The narrowest name wins.
class Rules {
 public:
  struct Row {
    std::string_view names;
    Rule rule;
  };
  Rules(std::initializer_list<Row> rows);
};

struct FoundRule {
  const Rule* rule = nullptr;
  bool names_overload = false;
};

// `full_name` is the operator's name without its namespace, such as "add_".
FoundRule find_rule(std::string_view full_name, const Signature& signature);

// Every registered name, with the number of rows that claim it.
std::vector<std::pair<std::string, int>> rule_names();

}  // namespace fake_tensor::meta
