#include "dispatch/trace/capture/graph.h"

#include <absl/strings/ascii.h>

#include <set>

namespace fake_tensor::capture {
namespace {

using symbolic::Type;

void collect(const Argument& argument, std::set<ValueId>& ids) {
  if (const auto* value = std::get_if<Argument::Reference>(&argument.value)) ids.insert(value->id);
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (const Argument& item : list->items) collect(item, ids);
  }
}

c10::IValue literal(const symbolic::Tree& constant) {
  if (constant.type == Type::kBool) return constant.constant != 0;
  if (constant.type == Type::kFloat) return static_cast<double>(constant.constant);
  return static_cast<int64_t>(constant.constant);
}

}  // namespace

// Every name ends in a number, so none is a keyword or a builtin of Python's.
ValueId Graph::add(const std::string& stem, symbolic::Formula number, at::Tensor tensor) {
  std::string name = stem;
  std::replace_if(name.begin(), name.end(), std::not_fn(absl::ascii_isalnum), '_');
  name.erase(0, name.find_first_not_of('_'));
  name.erase(name.find_last_not_of('_') + 1);
  values.push_back(
      {c10::str(name, "_", stem_counts[name]++), std::move(number), std::move(tensor)});
  return values.size() - 1;
}

Argument Graph::compute(const symbolic::Formula& formula) {
  if (formula->is_constant()) return {literal(*formula)};
  if (const auto found = computed.find(formula->text); found != computed.end()) {
    return reference(found->second);
  }
  TORCH_CHECK_VALUE(formula->symbol == nullptr, "export_program: the size ", formula->text,
                    " is symbolic, but is not a dimension of an input");
  Node node{symbolic::operation(formula->op).target, {{"a", compute(formula->left)}}, {}, true};
  if (formula->right) node.inputs.push_back({"b", compute(formula->right)});
  const ValueId id = add(node.target.substr(node.target.find('.') + 1), formula);
  node.outputs.push_back(reference(id));
  nodes.push_back(std::move(node));
  computed[formula->text] = id;
  return reference(id);
}

void Graph::add_check(Argument condition, const std::string& message) {
  nodes.push_back({"torch.ops.aten._assert_scalar.default",
                   {{"self", std::move(condition)}, {"assert_msg", {c10::IValue(message)}}},
                   {}});
}

bool Graph::computes_with(ValueId id) const {
  std::set<ValueId> used;
  for (const Node& node : nodes) {
    if (node.target.starts_with("torch.ops.aten.to.")) continue;
    for (const Node::Input& input : node.inputs) collect(input.argument, used);
  }
  return used.contains(id);
}

void Graph::drop_unused_nodes() {
  std::set<ValueId> used;
  for (const Argument& output : outputs) collect(output, used);
  std::vector<Node> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    std::set<ValueId> made;
    for (const Argument& output : node->outputs) collect(output, made);
    const auto is_used = [&](ValueId id) { return used.contains(id); };
    if (node->optional && std::none_of(made.begin(), made.end(), is_used)) continue;
    for (const Node::Input& input : node->inputs) collect(input.argument, used);
    kept.push_back(std::move(*node));
  }
  nodes.assign(kept.rbegin(), kept.rend());
}

}  // namespace fake_tensor::capture
