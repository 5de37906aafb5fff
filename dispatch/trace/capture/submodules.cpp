#include "dispatch/trace/capture/submodules.h"

#include <torch/nn/module.h>

#include "dispatch/compat/modules.h"

namespace fake_tensor::capture {

Submodules::Submodules(const torch::nn::Module* root, Graph& graph) : graph_(graph) {
  if (root == nullptr) return;
  compat::follow_forwards();
  following_ = compat::follow_sequentials(*root);
  for (const auto& child : root->named_modules("", /*include_self=*/false)) {
    const torch::nn::Module& module = *child.value();
    if (!positions_.emplace(&module, graph.submodules.size()).second) continue;
    const std::string type = c10::demangle(typeid(module).name());
    if (type.starts_with("torch::nn::BatchNorm") || type.starts_with("torch::nn::InstanceNorm")) {
      inline_norms_[child.key()] = graph.submodules.size();
    }
    graph.submodules.push_back({child.key(), type});
  }
  for (const auto& [module, position] : positions_) {
    if (graph.submodules[position].type != "torch::nn::SequentialImpl") continue;
    for (const auto& child : module->children())
      sequentials_[position].push_back(positions_.at(child.get()));
  }
}

void Submodules::add_weight(const std::string& name, ValueId id) {
  const auto owner = inline_norms_.find(name.substr(0, name.rfind('.')));
  if (owner != inline_norms_.end()) owners_[id] = owner->second;
}

void Submodules::mark_new_nodes() {
  std::vector<SubmoduleCall> running;
  // A Sequential and the module itself may both tell of one call. An archive's stack only descends.
  const auto add = [&](std::vector<SubmoduleCall>& calls, SubmoduleCall call) {
    const std::string& path = graph_.submodules[call.submodule].path;
    if (calls.empty() || path.starts_with(graph_.submodules[calls.back().submodule].path + ".")) {
      calls.push_back(call);
    }
  };
  for (const auto& [module, number] : compat::running_modules()) {
    const auto found = positions_.find(module);
    if (found != positions_.end()) add(running, {found->second, number});
  }
  for (; marked_ < graph_.nodes.size(); ++marked_) {
    Node& node = graph_.nodes[marked_];
    node.calls = running;
    for (const Node::Input& input : node.inputs) {
      const auto* value = std::get_if<Argument::Reference>(&input.argument.value);
      const auto owner = value != nullptr ? owners_.find(value->id) : owners_.end();
      if (owner != owners_.end()) add(node.calls, {owner->second, inline_calls_});
    }
    // In training, the count of batches goes up before the one operator that ends such a call.
    if (node.target.find("_norm.") != std::string::npos) ++inline_calls_;
  }
}

void Submodules::mark_sequentials() {
  for (const auto& [sequential, children] : sequentials_) {
    // Gives the call of a child in this node, and that child's place in the order, or -1.
    const auto child_in = [&, &order = children](Node& node) {
      const auto call =
          std::ranges::find_first_of(node.calls, order, {}, &SubmoduleCall::submodule);
      const bool is_child =
          call != node.calls.end() && graph_.submodules[call->submodule].path.starts_with(
                                          graph_.submodules[sequential].path + ".");
      return std::pair(call,
                       is_child ? std::ranges::find(order, call->submodule) - order.begin() : -1);
    };
    for (auto first = graph_.nodes.begin(); first != graph_.nodes.end();) {
      auto end = std::next(first);
      auto [call, place] = child_in(*first);
      const bool starts = place == 0;
      for (; starts && end != graph_.nodes.end(); ++end) {
        const auto [next_call, next_place] = child_in(*end);
        if (next_place < place || (next_place == place && next_call->number != call->number)) break;
        std::tie(call, place) = std::pair(next_call, next_place);
      }
      const SubmoduleCall whole{sequential, static_cast<uint64_t>(first - graph_.nodes.begin())};
      for (; first != end; ++first) {
        if (starts && place + 1 == std::ssize(children))
          first->calls.insert(child_in(*first).first, whole);
      }
    }
  }
}

}  // namespace fake_tensor::capture
