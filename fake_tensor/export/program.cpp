// ExportedProgram, and its text with one operator on a line.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <ostream>

#include "dispatch/trace/capture/graph.h"
#include "fake_tensor/export.h"
#include "fake_tensor/export/archive.h"

namespace fake_tensor {
namespace {

using capture::Argument;
using capture::Graph;

struct Printer {
  // With `typed`, a value is followed by its spec.
  std::string text(const Argument& argument, bool typed = false) const {
    return std::visit(
        [&]<typename T>(const T& value) -> std::string {
          if constexpr (std::is_same_v<T, Argument::Reference>) {
            return typed ? declaration(value.id) : graph.values[value.id].name;
          } else if constexpr (std::is_same_v<T, Argument::List>) {
            return absl::StrCat("[", text(value.items, typed), "]");
          } else if constexpr (std::is_same_v<T, c10::IValue>) {
            return value.isString() ? '"' + value.toStringRef() + '"' : c10::str(value);
          } else {
            return c10::str(value);
          }
        },
        argument.value);
  }

  std::string text(const std::vector<Argument>& arguments, bool typed = false) const {
    return absl::StrJoin(arguments, ", ", [&](std::string* out, const Argument& argument) {
      *out += text(argument, typed);
    });
  }

  std::string text(const capture::Node& node) const {
    const auto add_input = [&](std::string* out, const capture::Node::Input& input) {
      *out += (input.keyword ? input.name + "=" : "") + text(input.argument);
    };
    absl::string_view target = absl::StripSuffix(node.target, ".default");
    target = absl::StripPrefix(absl::StripPrefix(target, "torch.ops."), "_operator.");
    return c10::str(text(node.outputs, true), node.outputs.empty() ? "" : " = ",
                    std::string(target), "(", absl::StrJoin(node.inputs, ", ", add_input), ")");
  }

  std::string declaration(capture::ValueId id) const {
    const auto& [name, number, tensor] = graph.values[id];
    if (number != nullptr) return c10::str(name, ": (", number->text, ")");
    return c10::str(name, ": ", tensor.scalar_type(), tensor.sym_sizes(), " ", tensor.device());
  }

  const Graph& graph;
};

}  // namespace

ExportedProgram::ExportedProgram(const internal::Exported& exported,
                                 const std::vector<at::Tensor>& inputs,
                                 const std::vector<DynamicDim>& dynamic_dims)
    : graph_(std::make_shared<capture::Graph>(capture::record(exported, inputs, dynamic_dims))) {
  for (int64_t index = 0; index < std::ssize(inputs); ++index) {
    std::map<int64_t, Dim> dynamic;
    for (const auto& [input, dim, range] : dynamic_dims) {
      if (input == index) dynamic[dim] = range;
    }
    input_specs_.push_back(TensorSpec::of(inputs[index], dynamic));
    input_specs_.back().device = graph_->values[graph_->inputs[index]].tensor.device();
  }
}

void ExportedProgram::save(const std::filesystem::path& path) const {
  archive::write(*graph_, path);
}

std::vector<std::string> ExportedProgram::guards() const {
  return c10::fmap(graph_->guards, [](const auto& guard) { return guard.condition->text; });
}

std::ostream& operator<<(std::ostream& stream, const ExportedProgram& program) {
  constexpr std::array kKinds = {"parameter ", "buffer ", "constant "};
  const Graph& graph = *program.graph_;
  const Printer printer{graph};
  for (const symbolic::Formula& size : graph.symbols) {
    stream << "dimension " << symbolic::describe(*size->symbol) << "\n";
  }
  for (const symbolic::Guard& guard : graph.guards) {
    stream << "guard " << guard.condition->text << "  # " << guard.origin << "\n";
  }
  for (const capture::Weight& weight : graph.weights) {
    stream << kKinds.at(static_cast<size_t>(weight.kind)) << printer.declaration(weight.id)
           << "  # " << weight.name << (weight.written ? ", mutated" : "") << "\n";
  }
  for (const capture::ValueId id : graph.inputs)
    stream << "input " << printer.declaration(id) << "\n";
  for (const capture::Node& node : graph.nodes) stream << "  " << printer.text(node) << "\n";
  return stream << "return " << printer.text(graph.outputs) << "\n";
}

}  // namespace fake_tensor
