#include "meta_kernels/rule.h"

#include <ATen/core/function_schema.h>
#include <absl/container/flat_hash_map.h>

#include <deque>

#include "meta_kernels/names.h"

namespace fake_tensor::meta {
namespace {

struct Registry {
  std::deque<Row> rows;
  absl::flat_hash_map<std::string, const Row*> by_name;
};

// Never destroyed: fake tensors may be used while the process exits.
Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

const Row* named(const std::string& name) {
  const auto found = registry().by_name.find(name);
  return found == registry().by_name.end() ? nullptr : found->second;
}

}  // namespace

Row::Row(std::string_view its_names, Rule its_rule, Traits its_traits, ScratchRule its_scratch)
    : names(its_names),
      rule(std::move(its_rule)),
      traits(its_traits),
      scratch(std::move(its_scratch)) {}

Row::Row(std::string_view its_names, Rule its_rule, ScratchRule its_scratch)
    : Row(its_names, std::move(its_rule), {}, std::move(its_scratch)) {}

Rules::Rules(std::initializer_list<Row> rows, bool are_layers, Work work) {
  for (const Row& row : rows) {
    Row* kept = &registry().rows.emplace_back(row);
    kept->traits.is_layer |= are_layers;
    if (row.traits.work == Work::kElementwise) kept->traits.work = work;
    for (const auto name : names_in(row.names)) registry().by_name[std::string(name)] = kept;
  }
}

FoundRow find_row(const c10::FunctionSchema& schema) {
  if (!schema.name().starts_with("aten::")) return {named(schema.name())};
  const std::string name = schema.name().substr(schema.name().rfind(':') + 1);
  const std::string overload = schema.overload_name().empty() ? "default" : schema.overload_name();
  if (const Row* row = named(name + "." + overload)) return {row, true};
  if (const Row* row = named(name)) return {row};
  return {named(Signature(schema).name)};
}

std::vector<const Row*> all_rows() {
  std::vector<const Row*> rows;
  for (const Row& row : registry().rows) rows.push_back(&row);
  return rows;
}

}  // namespace fake_tensor::meta
