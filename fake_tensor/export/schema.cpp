// libtorch's schema types are inline, and its library exports none of their JSON functions, so any
// nlohmann/json 3 serves. Their header is slow to compile, which is why only this file has it.
#include "fake_tensor/export/schema.h"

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

pt::ScalarType dtype_of(c10::ScalarType dtype) {
  using From = c10::ScalarType;
  using To = pt::ScalarType;
  static const std::map<From, To> kDtypes = {
      {From::Byte, To::BYTE},
      {From::Char, To::CHAR},
      {From::Short, To::SHORT},
      {From::Int, To::INT},
      {From::Long, To::LONG},
      {From::Half, To::HALF},
      {From::Float, To::FLOAT},
      {From::Double, To::DOUBLE},
      {From::ComplexHalf, To::COMPLEXHALF},
      {From::ComplexFloat, To::COMPLEXFLOAT},
      {From::ComplexDouble, To::COMPLEXDOUBLE},
      {From::Bool, To::BOOL},
      {From::BFloat16, To::BFLOAT16},
      {From::UInt16, To::UINT16},
      {From::UInt32, To::UINT32},
      {From::UInt64, To::UINT64},
      {From::Float8_e4m3fn, To::FLOAT8E4M3FN},
      {From::Float8_e5m2, To::FLOAT8E5M2},
      {From::Float8_e4m3fnuz, To::FLOAT8E4M3FNUZ},
      {From::Float8_e5m2fnuz, To::FLOAT8E5M2FNUZ},
      {From::Float8_e8m0fnu, To::FLOAT8E8M0FNU},
  };
  const auto found = kDtypes.find(dtype);
  TORCH_CHECK_TYPE(found != kDtypes.end(), "save: an archive cannot hold the dtype ", dtype);
  return found->second;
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

pt::Node node_of(const capture::Node& node, size_t index, Arguments& arguments) {
  pt::Node written = FAKE_TENSOR_WITH(Node, target, node.target);
  written.set_inputs(fmap(node.inputs, [&](const capture::Node::Input& input) {
    pt::NamedArgument named = FAKE_TENSOR_WITH(NamedArgument, name, input.name);
    named.set_arg(arguments(input.argument));
    const auto kind = input.keyword ? pt::ArgumentKind::KEYWORD : pt::ArgumentKind::POSITIONAL;
    named.set_kind(std::optional(static_cast<int64_t>(kind)));
    return named;
  }));
  written.set_outputs(fmap(node.outputs, std::ref(arguments)));
  // A name that Python chose for it could be that of a later value.
  const bool is_value = node.outputs.size() == 1 &&
                        std::holds_alternative<Argument::Reference>(node.outputs[0].value);
  if (!is_value) written.set_name(std::optional(c10::str("node", index)));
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
  size_t index = 0;
  pt::Graph written = FAKE_TENSOR_WITH(Graph, inputs, std::move(inputs));
  written.set_nodes(
      fmap(graph.nodes, [&](const auto& node) { return node_of(node, index++, arguments); }));
  written.set_outputs(fmap(graph.outputs, std::ref(arguments)));
  arguments.describe_values(written);

  auto signature = FAKE_TENSOR_WITH(GraphSignature, input_specs, std::move(input_specs));
  signature.set_output_specs(fmap(written.get_outputs(), [](const pt::Argument& output) {
    const auto user_output = FAKE_TENSOR_WITH(UserOutputSpec, arg, output);
    return FAKE_TENSOR_WITH(OutputSpec, user_output, user_output);
  }));
  pt::GraphModule module = FAKE_TENSOR_WITH(GraphModule, graph, std::move(written));
  module.set_signature(std::move(signature));
  module.set_module_call_graph(std::vector{call_entry(graph)});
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

}  // namespace fake_tensor::archive
