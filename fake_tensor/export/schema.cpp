// libtorch's schema types are inline, and its library exports none of their JSON functions, so any
// nlohmann/json 3 serves. Their header is slow to compile, which is why only this file has it.
#include "fake_tensor/export/schema.h"

#include <absl/strings/match.h>
#include <caffe2/serialize/versions.h>
#include <torch/csrc/utils/generated_serialization_types.h>
#include <torch/version.h>

#include "fake_tensor/export/notation.h"

namespace fake_tensor::archive {
namespace {

namespace pt = torch::_export;
using c10::fmap;
using c10::TypeKind;
using capture::Argument;
using capture::Nesting;
using capture::Weight;
using nlohmann::json;
using symbolic::Formula;
using symbolic::Type;

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kSchemaMinor = 15;

// The schema's unions and records are built through their setters.
#define FAKE_TENSOR_WITH(Type, field, ...) \
  [&] {                                    \
    pt::Type made;                         \
    made.set_##field(__VA_ARGS__);         \
    return made;                           \
  }()

// By their names in the schema, since an older release lacks some of them.
constexpr std::pair<c10::ScalarType, std::string_view> kDtypes[] = {
    {c10::ScalarType::Byte, "BYTE"},
    {c10::ScalarType::Char, "CHAR"},
    {c10::ScalarType::Short, "SHORT"},
    {c10::ScalarType::Int, "INT"},
    {c10::ScalarType::Long, "LONG"},
    {c10::ScalarType::Half, "HALF"},
    {c10::ScalarType::Float, "FLOAT"},
    {c10::ScalarType::Double, "DOUBLE"},
    {c10::ScalarType::ComplexHalf, "COMPLEXHALF"},
    {c10::ScalarType::ComplexFloat, "COMPLEXFLOAT"},
    {c10::ScalarType::ComplexDouble, "COMPLEXDOUBLE"},
    {c10::ScalarType::Bool, "BOOL"},
    {c10::ScalarType::BFloat16, "BFLOAT16"},
    {c10::ScalarType::UInt16, "UINT16"},
    {c10::ScalarType::UInt32, "UINT32"},
    {c10::ScalarType::UInt64, "UINT64"},
    {c10::ScalarType::Float8_e4m3fn, "FLOAT8E4M3FN"},
    {c10::ScalarType::Float8_e5m2, "FLOAT8E5M2"},
    {c10::ScalarType::Float8_e4m3fnuz, "FLOAT8E4M3FNUZ"},
    {c10::ScalarType::Float8_e5m2fnuz, "FLOAT8E5M2FNUZ"},
    {c10::ScalarType::Float8_e8m0fnu, "FLOAT8E8M0FNU"},
};

pt::ScalarType dtype_of(c10::ScalarType dtype) try {
  const auto* found = std::ranges::find(kDtypes, dtype, [](const auto& row) { return row.first; });
  pt::ScalarType written{};
  pt::parseEnum(found != std::end(kDtypes) ? found->second : "", written);
  return written;
} catch (const std::runtime_error&) {
  TORCH_CHECK_TYPE(false, "save: an archive of torch " TORCH_VERSION " cannot hold the dtype ",
                   dtype);
}

pt::MemoryFormat format_of(c10::MemoryFormat format) {
  if (format == c10::MemoryFormat::Contiguous) return pt::MemoryFormat::ContiguousFormat;
  if (format == c10::MemoryFormat::ChannelsLast) return pt::MemoryFormat::ChannelsLast;
  if (format == c10::MemoryFormat::ChannelsLast3d) return pt::MemoryFormat::ChannelsLast3d;
  return pt::MemoryFormat::PreserveFormat;
}

pt::Device device_record(c10::Device device) {
  pt::Device written = FAKE_TENSOR_WITH(Device, type, c10::DeviceTypeName(device.type(), true));
  if (device.has_index()) written.set_index(std::optional<int64_t>(device.index()));
  return written;
}

pt::F64 real(double value) {
  pt::F64 number;
  number.set(value);
  return number;
}

// libtorch writes both infinities as "Infinity", which would turn an attention mask around.
void mend_infinities(const Argument& argument, json& written) {
  const auto mend = [](double value, json& place) {
    if (value == -std::numeric_limits<double>::infinity()) place = "-Infinity";
  };
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (size_t index = 0; index < list->items.size(); ++index) {
      mend_infinities(list->items[index], written.front()[index]);
    }
  } else if (const auto* value = std::get_if<c10::IValue>(&argument.value)) {
    if (value->isDouble()) mend(value->toDouble(), written.is_object() ? written.front() : written);
    if (!value->isComplexDouble()) return;
    mend(value->toComplexDouble().real(), written.front()["real"]);
    mend(value->toComplexDouble().imag(), written.front()["imag"]);
  }
}

pt::SymExpr expression(const Formula& formula, const std::vector<Formula>& symbols) {
  pt::SymExpr written = FAKE_TENSOR_WITH(SymExpr, expr_str, sympy_text(formula, symbols));
  const symbolic::Number example = symbolic::evaluate(formula);
  pt::SymExprHint hint;
  if (formula->type == Type::kInt) hint.set_as_int(static_cast<int64_t>(example));
  if (formula->type == Type::kBool) hint.set_as_bool(example != 0);
  if (formula->type == Type::kFloat) hint.set_as_float(real(static_cast<double>(example)));
  written.set_hint(std::optional(hint));
  return written;
}

pt::SymInt size_of(const Formula& size, const std::vector<Formula>& symbols) {
  if (!size->is_constant()) return FAKE_TENSOR_WITH(SymInt, as_expr, expression(size, symbols));
  return FAKE_TENSOR_WITH(SymInt, as_int, static_cast<int64_t>(size->constant));
}

pt::TensorMeta meta_of(const at::Tensor& tensor, const c10::SymInt& offset,
                       const std::vector<Formula>& symbols) {
  const auto size = [&](const c10::SymInt& one) {
    return size_of(symbolic::formula_of(one), symbols);
  };
  pt::TensorMeta meta;
  meta.set_dtype(dtype_of(tensor.scalar_type()));
  meta.set_sizes(fmap(tensor.sym_sizes(), size));
  meta.set_strides(fmap(tensor.sym_strides(), size));
  meta.set_storage_offset(size(offset));
  meta.set_requires_grad(tensor.requires_grad());
  meta.set_device(device_record(tensor.device()));
  meta.set_layout(pt::Layout::Strided);
  return meta;
}

// Writes arguments, and describes each value that they mention.
class Arguments {
 public:
  explicit Arguments(const capture::Graph& graph) : graph_(graph) {}

  pt::TensorArgument tensor(capture::ValueId id, const at::Tensor& metadata = {}) {
    const capture::Value& value = graph_.values[id];
    const at::Tensor& described = metadata.defined() ? metadata : value.tensor;
    if (!tensors_.contains(value.name)) {
      tensors_[value.name] = meta_of(described, described.sym_storage_offset(), graph_.symbols);
    }
    return FAKE_TENSOR_WITH(TensorArgument, name, value.name);
  }

  pt::Argument operator()(const Argument& argument) {
    pt::Argument written;
    std::visit([&](const auto& value) { write(value, written); }, argument.value);
    return written;
  }

  void describe_values(pt::Graph& graph) {
    graph.set_tensor_values(std::move(tensors_));
    graph.set_sym_int_values(std::move(ints_));
    graph.set_sym_float_values(std::move(floats_));
    graph.set_sym_bool_values(std::move(bools_));
  }

 private:
  static void write(c10::ScalarType dtype, pt::Argument& to) {
    to.set_as_scalar_type(dtype_of(dtype));
  }
  static void write(c10::Layout /*dense*/, pt::Argument& to) {
    to.set_as_layout(pt::Layout::Strided);
  }
  static void write(c10::MemoryFormat format, pt::Argument& to) {
    to.set_as_memory_format(format_of(format));
  }

  static void write(const c10::IValue& value, pt::Argument& to) {
    if (value.isNone()) return to.set_as_none(true);
    if (value.isBool()) return to.set_as_bool(value.toBool());
    if (value.isDouble()) return to.set_as_float(real(value.toDouble()));
    if (value.isString()) return to.set_as_string(value.toStringRef());
    if (value.isDevice()) return to.set_as_device(device_record(value.toDevice()));
    if (!value.isComplexDouble()) return to.set_as_int(value.toScalar().toLong());
    pt::ComplexValue complex;
    complex.set_real(real(value.toComplexDouble().real()));
    complex.set_imag(real(value.toComplexDouble().imag()));
    to.set_as_complex(complex);
  }

  void write(Argument::Reference reference, pt::Argument& to) {
    const std::string& name = graph_.values[reference.id].name;
    const Formula& number = graph_.values[reference.id].number;
    if (number == nullptr) return to.set_as_tensor(tensor(reference.id));
    if (number->type == Type::kInt) {
      ints_[name] = size_of(number, graph_.symbols);
      to.set_as_sym_int(FAKE_TENSOR_WITH(SymIntArgument, as_name, name));
    } else if (number->type == Type::kFloat) {
      floats_[name].set_as_expr(expression(number, graph_.symbols));
      to.set_as_sym_float(FAKE_TENSOR_WITH(SymFloatArgument, as_name, name));
    } else {
      bools_[name].set_as_expr(expression(number, graph_.symbols));
      to.set_as_sym_bool(FAKE_TENSOR_WITH(SymBoolArgument, as_name, name));
    }
  }

  void write(const Argument::List& list, pt::Argument& to) {
    using Tag = pt::Argument::Tag;
    const std::vector<pt::Argument> items = fmap(list.items, std::ref(*this));
    const auto is_symbolic = [](const pt::Argument& item) { return item.tag() == Tag::AS_SYM_INT; };
    const auto optional_tensor = [](const pt::Argument& item) {
      if (item.tag() == Tag::AS_NONE)
        return FAKE_TENSOR_WITH(OptionalTensorArgument, as_none, true);
      return FAKE_TENSOR_WITH(OptionalTensorArgument, as_tensor, item.get_as_tensor());
    };
    const auto size = [&](const pt::Argument& item) {
      if (is_symbolic(item)) return item.get_as_sym_int();
      return FAKE_TENSOR_WITH(SymIntArgument, as_int, item.get_as_int());
    };
    const auto number = [](const Argument& item) {
      const auto* value = std::get_if<c10::IValue>(&item.value);
      TORCH_CHECK_TYPE(value != nullptr,
                       "save: an archive cannot hold sizes among floats in a list");
      return real(value->toScalar().toDouble());
    };
    switch (list.item) {
      case TypeKind::TensorType:
        return to.set_as_tensors(fmap(items, [](auto& item) { return item.get_as_tensor(); }));
      case TypeKind::OptionalType:
        return to.set_as_optional_tensors(fmap(items, optional_tensor));
      case TypeKind::FloatType:
        return to.set_as_floats(fmap(list.items, number));
      case TypeKind::BoolType:
        return to.set_as_bools(fmap(items, [](auto& item) { return item.get_as_bool(); }));
      case TypeKind::StringType:
        return to.set_as_strings(fmap(items, [](auto& item) { return item.get_as_string(); }));
      default:
        if (std::ranges::any_of(items, is_symbolic)) {
          return to.set_as_sym_ints(fmap(items, size));
        }
        return to.set_as_ints(fmap(items, [](auto& item) { return item.get_as_int(); }));
    }
  }

  const capture::Graph& graph_;
  std::unordered_map<std::string, pt::TensorMeta> tensors_;
  std::unordered_map<std::string, pt::SymInt> ints_;
  std::unordered_map<std::string, pt::SymFloat> floats_;
  std::unordered_map<std::string, pt::SymBool> bools_;
};

// Writes each node's nn_module_stack: for the root and each running submodule, "key,path,type".
class ModuleStacks {
 public:
  explicit ModuleStacks(const capture::Graph& graph) : graph_(graph) {}

  std::string of(const capture::Node& node) {
    std::string text = "self,,torch.nn.Module";
    for (const auto& [submodule, number] : node.calls) {
      const auto& [path, type] = graph_.submodules[submodule];
      if (path.find_first_of(kSeparators) != std::string::npos) break;
      auto& calls = calls_[submodule];
      const size_t earlier = calls.try_emplace(number, calls.size()).first->second;
      std::string plain_type = type;
      std::erase_if(plain_type, [](char letter) { return absl::StrContains(kSeparators, letter); });
      text += c10::str(";self.", path, earlier > 0 ? c10::str("@", earlier) : "", ",", path, ",",
                       plain_type);
    }
    return text;
  }

  std::vector<pt::ModuleCallEntry> entries() const {
    return fmap(calls_, [&](const auto& called) {
      return FAKE_TENSOR_WITH(ModuleCallEntry, fqn, graph_.submodules[called.first].path);
    });
  }

 private:
  static constexpr const char* kSeparators = ",;@()[]";

  const capture::Graph& graph_;
  std::map<size_t, std::map<uint64_t, size_t>> calls_;  // of each submodule, counted from zero
};

pt::Node node_of(const capture::Node& node, ModuleStacks& stacks, Arguments& arguments) {
  pt::Node written = FAKE_TENSOR_WITH(Node, target, node.target);
  written.set_metadata(
      std::unordered_map<std::string, std::string>{{"nn_module_stack", stacks.of(node)}});
  written.set_inputs(fmap(node.inputs, [&](const capture::Node::Input& input) {
    pt::NamedArgument named = FAKE_TENSOR_WITH(NamedArgument, name, input.name);
    named.set_arg(arguments(input.argument));
    const auto kind = input.keyword ? pt::ArgumentKind::KEYWORD : pt::ArgumentKind::POSITIONAL;
    named.set_kind(std::optional(static_cast<int64_t>(kind)));
    return named;
  }));
  written.set_outputs(fmap(node.outputs, std::ref(arguments)));
  return written;
}

pt::InputSpec input_spec(const Weight& weight, const pt::TensorArgument& argument) {
  if (weight.kind == Weight::Kind::kParameter) {
    auto parameter = FAKE_TENSOR_WITH(InputToParameterSpec, arg, argument);
    parameter.set_parameter_name(weight.name);
    return FAKE_TENSOR_WITH(InputSpec, parameter, parameter);
  }
  if (weight.kind == Weight::Kind::kBuffer) {
    auto buffer = FAKE_TENSOR_WITH(InputToBufferSpec, arg, argument);
    buffer.set_buffer_name(weight.name);
    buffer.set_persistent(true);
    return FAKE_TENSOR_WITH(InputSpec, buffer, buffer);
  }
  auto constant = FAKE_TENSOR_WITH(InputToTensorConstantSpec, arg, argument);
  constant.set_tensor_constant_name(weight.name);
  return FAKE_TENSOR_WITH(InputSpec, tensor_constant, constant);
}

pt::ModuleCallEntry call_entry(const capture::Graph& graph) {
  pt::ModuleCallSignature signature;
  // Positional arguments, and no keyword ones.
  const Nesting positional{Nesting::Kind::kTuple, std::vector<Nesting>(graph.inputs.size())};
  signature.set_in_spec(tree_text({Nesting::Kind::kTuple, {positional, {Nesting::Kind::kDict}}}));
  signature.set_out_spec(tree_text(graph.nesting));
  signature.set_forward_arg_names(std::optional(
      fmap(graph.inputs, [&](capture::ValueId id) { return graph.values[id].name; })));
  return FAKE_TENSOR_WITH(ModuleCallEntry, signature, std::optional(signature));
}

pt::GraphModule module_of(const capture::Graph& graph) {
  Arguments arguments(graph);
  std::vector<pt::Argument> inputs;
  std::vector<pt::InputSpec> input_specs;
  for (const Weight& weight : graph.weights) {
    const pt::TensorArgument argument = arguments.tensor(weight.id, weight.initial);
    inputs.push_back(FAKE_TENSOR_WITH(Argument, as_tensor, argument));
    input_specs.push_back(input_spec(weight, argument));
  }
  for (const capture::ValueId id : graph.inputs) {
    inputs.push_back(arguments(capture::reference(id)));
    const auto user_input = FAKE_TENSOR_WITH(UserInputSpec, arg, inputs.back());
    input_specs.push_back(FAKE_TENSOR_WITH(InputSpec, user_input, user_input));
  }
  ModuleStacks stacks(graph);
  pt::Graph written = FAKE_TENSOR_WITH(Graph, inputs, std::move(inputs));
  written.set_nodes(
      fmap(graph.nodes, [&](const auto& node) { return node_of(node, stacks, arguments); }));
  written.set_outputs(fmap(graph.outputs, std::ref(arguments)));
  arguments.describe_values(written);

  auto signature = FAKE_TENSOR_WITH(GraphSignature, input_specs, std::move(input_specs));
  signature.set_output_specs(fmap(written.get_outputs(), [](const pt::Argument& output) {
    const auto user_output = FAKE_TENSOR_WITH(UserOutputSpec, arg, output);
    return FAKE_TENSOR_WITH(OutputSpec, user_output, user_output);
  }));
  pt::GraphModule module = FAKE_TENSOR_WITH(GraphModule, graph, std::move(written));
  module.set_signature(std::move(signature));
  std::vector<pt::ModuleCallEntry> entries = stacks.entries();
  entries.insert(entries.begin(), call_entry(graph));
  module.set_module_call_graph(std::move(entries));
  return module;
}

std::unordered_map<std::string, pt::RangeConstraint> ranges_of(
    const std::vector<Formula>& symbols) {
  std::unordered_map<std::string, pt::RangeConstraint> ranges;
  for (size_t index = 0; index < symbols.size(); ++index) {
    const symbolic::Symbol& symbol = *symbols[index]->symbol;
    pt::RangeConstraint& range = ranges[symbol_name(index)];
    range.set_min_val(std::optional(symbol.min));
    if (symbol.max_declared) range.set_max_val(std::optional(symbol.max));
  }
  return ranges;
}

}  // namespace

std::string program_json(const capture::Graph& graph) {
  auto version = FAKE_TENSOR_WITH(SchemaVersion, major, kSchemaMajor);
  version.set_minor(kSchemaMinor);
  auto program = FAKE_TENSOR_WITH(ExportedProgram, graph_module, module_of(graph));
  program.set_schema_version(version);
  program.set_opset_version(std::unordered_map<std::string, int64_t>{
      {"aten", caffe2::serialize::kProducedFileFormatVersion}});
  program.set_range_constraints(ranges_of(graph.symbols));
  program.set_verifiers(std::vector<std::string>{"TRAINING"});
  program.set_torch_version(std::string(TORCH_VERSION));

  json written = program;
  json& body = written["graph_module"]["graph"];
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    // A name that Python chose for it could be that of a later value.
    const auto& outputs = graph.nodes[node].outputs;
    if (outputs.size() != 1 || !std::holds_alternative<Argument::Reference>(outputs[0].value)) {
      body["nodes"][node]["name"] = c10::str("node", node);
    }
    const auto& inputs = graph.nodes[node].inputs;
    for (size_t input = 0; input < inputs.size(); ++input) {
      mend_infinities(inputs[input].argument, body["nodes"][node]["inputs"][input]["arg"]);
    }
  }
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    mend_infinities(graph.outputs[output], body["outputs"][output]);
  }
  return written.dump();
}

std::string payloads_json(const std::vector<Payload>& payloads) {
  std::unordered_map<std::string, pt::PayloadMeta> config;
  for (const auto& [weight, file, offset] : payloads) {
    pt::PayloadMeta& payload = config[weight->name];
    payload.set_path_name(file);
    payload.set_is_param(weight->kind == Weight::Kind::kParameter);
    payload.set_use_pickle(false);
    payload.set_tensor_meta(std::optional(meta_of(weight->initial, offset, {})));
  }
  return json(FAKE_TENSOR_WITH(PayloadConfig, config, std::move(config))).dump();
}

std::vector<StoredWeight> weights_in(std::string_view payloads) {
  std::vector<StoredWeight> weights;
  const auto config = json::parse(payloads).get<pt::PayloadConfig>();
  for (const auto& [name, payload] : config.get_config()) {
    TORCH_CHECK_VALUE(!payload.get_use_pickle() && payload.get_tensor_meta(), "'", name,
                      "' is a tensor subclass or another object, which only Python can load");
    const pt::TensorMeta& meta = *payload.get_tensor_meta();
    const auto* dtype = std::ranges::find(kDtypes, pt::printEnum(meta.get_dtype()),
                                          [](const auto& row) { return row.second; });
    TORCH_CHECK_VALUE(dtype != std::end(kDtypes), "'", name, "' has an unknown dtype");
    const auto plain = [](const pt::SymInt& size) { return size.get_as_int(); };
    weights.push_back({name, payload.get_path_name(), dtype->first, fmap(meta.get_sizes(), plain),
                       fmap(meta.get_strides(), plain), plain(meta.get_storage_offset())});
  }
  return weights;
}

}  // namespace fake_tensor::archive
