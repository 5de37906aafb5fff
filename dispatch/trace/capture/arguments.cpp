// Turns what an operator was given and what it returned into the parts of a node.
#include <c10/core/DefaultDtype.h>

#include "dispatch/core/host.h"
#include "dispatch/device/virtual_device.h"
#include "dispatch/trace/capture/recorder.h"

namespace fake_tensor::capture {
namespace {

using c10::TypeKind;

const c10::TypePtr& without_optional(const c10::TypePtr& type) {
  return type->kind() == TypeKind::OptionalType ? type->containedTypes()[0] : type;
}

bool is_none(const c10::IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

bool has_default_value(const c10::Argument& formal, const c10::IValue& value) {
  const std::optional<c10::IValue>& preset = formal.default_value();
  if (!preset || is_none(value)) return preset && preset->isNone();
  return !value.isTensor() && preset->tagKind() == value.tagKind() && !value.isSymIntList() &&
         *preset == value;
}

struct Converter {
  Argument convert(const c10::IValue& value, const c10::TypePtr& declared) {
    const c10::TypePtr& type = without_optional(declared);
    if (is_none(value)) return {};
    if (value.isTensor()) return convert(value.toTensor());
    if (const symbolic::Formula formula = symbolic::formula_of(value))
      return graph.compute(formula);
    if (type->kind() == TypeKind::ScalarTypeType) return {value.toScalarType()};
    if (type->kind() == TypeKind::LayoutType) return {value.toLayout()};
    if (type->kind() == TypeKind::MemoryFormatType) return {value.toMemoryFormat()};
    if (type->kind() == TypeKind::ListType) return convert_list(value, type->containedTypes()[0]);
    if (value.isDevice() && value.toDevice().is_cuda()) {
      return {c10::IValue(
          dispatch::resolve_cuda_device(value.toDevice().index(), *dispatch::current_mode()))};
    }
    if (!value.isScalar() && !value.isString() && !value.isDevice()) refuse(type);
    return {value};
  }

  [[noreturn]] void refuse(const c10::TypePtr& type) const {
    dispatch::raise(dispatch::Failure::kUnsupportedOperator,
                    c10::str("export_program: ", call.plan.name, " is given a ", type->repr_str(),
                             ", which an archive cannot hold. Call it without one."));
  }

  Argument convert(const at::Tensor& tensor) {
    if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) return reference(bindings.find(tensor));
    const trace::SkipLayers skip_layers;
    return {c10::IValue(tensor.item())};
  }

  Argument convert_list(const c10::IValue& value, const c10::TypePtr& type) {
    Argument::List list{type->kind() == TypeKind::SymIntType ? TypeKind::IntType : type->kind(),
                        {}};
    const auto items = value.toListRef();
    // A Scalar[] is written as a list of its widest type.
    if (list.item == TypeKind::NumberType) {
      const auto is_int = [](const c10::IValue& item) { return item.isInt() || item.isSymInt(); };
      list.item = std::ranges::all_of(items, is_int) ? TypeKind::IntType : TypeKind::FloatType;
    }
    constexpr std::array kWritable = {TypeKind::TensorType, TypeKind::IntType, TypeKind::FloatType,
                                      TypeKind::BoolType, TypeKind::StringType};
    if (without_optional(type)->kind() != TypeKind::TensorType &&
        std::ranges::count(kWritable, list.item) == 0) {
      refuse(type);
    }
    for (const c10::IValue& item : items) {
      list.items.push_back(convert(item, type));
      if (is_none(item)) list.item = TypeKind::OptionalType;
    }
    return {std::move(list)};
  }

  const BoxedCall& call;
  Graph& graph;
  Bindings& bindings;
};

// The process that runs the program has a default dtype of its own.
void check_default_dtype() {
  TORCH_CHECK(c10::get_default_dtype_as_scalartype() == at::kFloat,
              "export_program: the default dtype is ", c10::get_default_dtype_as_scalartype(),
              ", and an archive cannot say so. Set it back to Float before exporting.");
}

}  // namespace

Argument record_result(const c10::IValue& value, const BoxedCall& call, Graph& graph,
                       Bindings& bindings) {
  const std::string& name = call.plan.op.schema().name();
  const std::string stem = name.substr(name.rfind(':') + 1);
  if (is_none(value)) return {};
  if (value.isTensor()) return reference(bindings.bind(value.toTensor(), stem));
  if (value.isInt() || value.isSymInt()) {
    return reference(graph.add(stem, symbolic::formula_of(value.toSymInt())));
  }
  if (!value.isTensorList()) {
    dispatch::raise(dispatch::Failure::kUnsupportedOperator,
                    c10::str("export_program: ", call.plan.name, " returns a ", value.tagKind(),
                             ", which an archive cannot hold."));
  }
  const auto record_item = [&](const c10::IValue& item) {
    return record_result(item, call, graph, bindings);
  };
  return {Argument::List{TypeKind::TensorType, c10::fmap(value.toListRef(), record_item)}};
}

std::vector<Node::Input> record_inputs(const BoxedCall& call, Graph& graph, Bindings& bindings) {
  check_default_dtype();
  const std::vector<c10::Argument>& formals = call.plan.op.schema().arguments();
  const auto values = call.arguments();
  size_t positional = 0;
  for (size_t index = 0; index < formals.size(); ++index) {
    const bool needed = !has_default_value(formals[index], values[index]);
    if (needed && !formals[index].kwarg_only()) positional = index + 1;
  }
  Converter converter{call, graph, bindings};
  std::vector<Node::Input> inputs;
  for (size_t index = 0; index < formals.size(); ++index) {
    const c10::Argument& formal = formals[index];
    if (index >= positional && has_default_value(formal, values[index])) continue;
    inputs.push_back(
        {formal.name(), converter.convert(values[index], formal.real_type()), formal.kwarg_only()});
  }
  return inputs;
}

Nesting record_outputs(const c10::IValue& value, Graph& graph,
                       c10::function_ref<ValueId(const at::Tensor&)> find) {
  Nesting nesting;
  const auto add = [&](const c10::IValue& item) {
    nesting.items.push_back(record_outputs(item, graph, find));
  };
  if (value.isTuple()) {
    nesting.kind = Nesting::Kind::kTuple;
    for (const c10::IValue& item : value.toTupleRef().elements()) add(item);
  } else if (value.isList()) {
    nesting.kind = Nesting::Kind::kList;
    for (const c10::IValue& item : value.toListRef()) add(item);
  } else if (value.isGenericDict()) {
    nesting.kind = Nesting::Kind::kDict;
    for (const auto& entry : value.toGenericDict()) {
      TORCH_CHECK_TYPE(entry.key().isString(), "export_program: the keys of a returned dict must ",
                       "be strings, but one is ", entry.key().tagKind());
      nesting.keys.push_back(entry.key().toStringRef());
      add(entry.value());
    }
  } else if (is_none(value)) {
    graph.outputs.emplace_back();
  } else if (value.isTensor()) {
    graph.outputs.push_back(reference(find(value.toTensor())));
  } else if (const symbolic::Formula formula = symbolic::formula_of(value)) {
    graph.outputs.push_back(graph.compute(formula));
  } else {
    TORCH_CHECK_TYPE(value.isInt() || value.isDouble() || value.isBool(),
                     "export_program: a program returns tensors and numbers, in tuples, lists and "
                     "dicts, but this one returns ",
                     value.tagKind());
    graph.outputs.push_back({value});
  }
  return nesting;
}

}  // namespace fake_tensor::capture
