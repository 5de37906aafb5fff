#include "meta_kernels/call.h"

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

namespace fake_tensor::meta {
namespace {

const c10::IValue kNoValue;

const Tensor& tensor_in(const c10::IValue& value) {
  static const Tensor undefined;
  if (!value.isTensor()) return undefined;
  return value.toTensor();
}

template <typename List, typename Convert>
List list_of(const c10::IValue& value, Convert convert) {
  List list;
  if (value.isNone()) return list;
  if (!value.isList()) return List{convert(value)};
  for (const c10::IValue& item : value.toListRef()) list.push_back(convert(item));
  return list;
}

int64_t integer_in(const c10::IValue& value) {
  return value.isSymInt() ? value.toSymInt().guard_int(__FILE__, __LINE__) : value.toInt();
}

SymInt size_in(const c10::IValue& value) { return value.toSymInt(); }

double real_in(const c10::IValue& value) { return value.toScalar().toDouble(); }

}  // namespace

Signature::Signature(const c10::FunctionSchema& schema)
    : name(schema.name().substr(schema.name().rfind(':') + 1)), overload(schema.overload_name()) {
  for (const c10::Argument& argument : schema.arguments()) {
    if (argument.is_out()) outs.push_back(arguments.size());
    arguments.push_back(argument.name());
  }
  const c10::AliasInfo* first = arguments.empty() ? nullptr : schema.arguments()[0].alias_info();
  in_place = name.ends_with('_') && first != nullptr && first->isWrite();
  if (in_place && !name.ends_with("__")) name.pop_back();
}

// The first letter settles nearly every comparison that the length does not.
size_t Signature::position_of(std::string_view argument) const {
  size_t position = 0;
  for (const std::string& each : arguments) {
    if (each.size() == argument.size() && each[0] == argument[0] && each == argument) break;
    ++position;
  }
  return position;
}

inline const c10::IValue& Call::find(Arg arg) const {
  const size_t position = arg.position_ >= 0 ? arg.position_ : signature_.position_of(arg.name_);
  if (position >= signature_.arguments.size()) return kNoValue;
  const c10::IValue& value = arguments_[position];
  return value.isTensor() && !value.toTensor().defined() ? kNoValue : value;
}

const c10::IValue& Call::require(Arg arg) const {
  const c10::IValue& value = find(arg);
  TORCH_CHECK(!value.isNone(), name(), ": argument ",
              arg.position_ < 0 ? std::string(arg.name_) : std::to_string(arg.position_),
              " is required");
  return value;
}

bool Call::has(Arg arg) const { return !find(arg).isNone(); }

bool Call::is_tensor(Arg arg) const { return tensor(arg).defined(); }

bool Call::is_tensor_list(Arg arg) const {
  const c10::IValue& value = find(arg);
  return value.isTensorList() || value.isOptionalTensorList();
}

bool Call::is_scalar(Arg arg) const { return find(arg).isScalar(); }

bool Call::is_list(Arg arg) const { return find(arg).isList(); }

bool Call::is_out(Arg arg) const {
  const c10::IValue& value = find(arg);
  return std::any_of(signature_.outs.begin(), signature_.outs.end(),
                     [&](size_t position) { return &value == &arguments_[position]; });
}

const Tensor& Call::tensor(Arg arg) const { return tensor_in(find(arg)); }

const Tensor& Call::out(size_t index) const {
  return tensor_in(index < signature_.outs.size() ? arguments_[signature_.outs[index]] : kNoValue);
}

std::vector<Tensor> Call::tensors(Arg arg) const {
  return list_of<std::vector<Tensor>>(find(arg), tensor_in);
}

int64_t Call::integer(Arg arg) const { return integer_in(require(arg)); }

c10::DimVector Call::integers(Arg arg) const {
  return list_of<c10::DimVector>(find(arg), integer_in);
}

SymInt Call::size(Arg arg) const { return size_in(require(arg)); }

Shape Call::sizes(Arg arg) const { return list_of<Shape>(find(arg), size_in); }

double Call::real(Arg arg) const { return real_in(require(arg)); }

std::vector<double> Call::reals(Arg arg) const {
  return list_of<std::vector<double>>(find(arg), real_in);
}

bool Call::flag(Arg arg) const {
  const c10::IValue& value = find(arg);
  return !value.isNone() && value.toScalar().toBool();
}

std::vector<bool> Call::flags(Arg arg) const {
  return list_of<std::vector<bool>>(find(arg), [](const auto& item) { return item.toBool(); });
}

c10::Scalar Call::scalar(Arg arg) const { return require(arg).toScalar(); }

std::vector<c10::Scalar> Call::scalars(Arg arg) const {
  return list_of<std::vector<c10::Scalar>>(find(arg),
                                           [](const auto& item) { return item.toScalar(); });
}

std::string_view Call::text(Arg arg) const { return require(arg).toStringView(); }

std::optional<ScalarType> Call::dtype(Arg arg) const { return find(arg).toOptional<ScalarType>(); }

std::optional<MemoryFormat> Call::memory_format(Arg arg) const {
  return find(arg).toOptional<MemoryFormat>();
}

}  // namespace fake_tensor::meta
