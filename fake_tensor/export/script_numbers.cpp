#include "fake_tensor/export/script_numbers.h"

#include <ATen/ops/scalar_tensor.h>

#include "dispatch/trace/symbolic/dimensions.h"

namespace fake_tensor::script {
namespace {

using c10::IValue;
using c10::SymFloat;
using c10::SymInt;
using torch::jit::Stack;

bool is_symbolic(const IValue& value) {
  if (!value.isList()) return value.isSymInt() || value.isSymFloat();
  return std::ranges::any_of(value.toListRef(), is_symbolic);
}

bool is_int(const IValue& value) { return value.isInt() || value.isSymInt(); }
bool is_number(const IValue& value) {
  return is_int(value) || value.isDouble() || value.isSymFloat();
}

SymFloat as_float(const IValue& value) {
  return is_int(value) ? SymFloat(value.toSymInt()) : value.toSymFloat();
}

// Of type int[], as the script's own list operations expect.
IValue int_list(c10::SymIntArrayRef sizes) {
  c10::impl::GenericList list(c10::IntType::get());
  for (const SymInt& size : sizes) list.push_back(size);
  return list;
}

std::vector<SymInt> sizes_in(const IValue& list) {
  return c10::fmap(list.toListRef(), [](const IValue& item) { return item.toSymInt(); });
}

std::optional<IValue> read_size(std::string_view op, const Stack& inputs) {
  const at::Tensor& tensor = inputs[0].toTensor();
  if (!tensor.defined() || !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return {};
  if (op == "aten::size" && inputs.size() == 2) return tensor.sym_size(inputs[1].toInt());
  if (op == "aten::size" || op == "prim::shape") return int_list(tensor.sym_sizes());
  if (op == "aten::stride" && inputs.size() == 2) return tensor.sym_stride(inputs[1].toInt());
  if (op == "aten::numel") return tensor.sym_numel();
  if (op == "aten::len") return tensor.sym_size(0);
  return std::nullopt;
}

// Python rounds down, and SymInt towards zero.
SymInt floor_divide(const SymInt& a, const SymInt& b) {
  if (b < 0) return floor_divide(-a, -b);
  return a >= 0 ? a / b : -((b - 1 - a) / b);
}

template <typename T>
std::optional<IValue> arithmetic(std::string_view op, const T& a, const T& b) {
  if (op == "aten::add" || op == "aten::add_") return a + b;
  if (op == "aten::sub" || op == "aten::sub_") return a - b;
  if (op == "aten::rsub") return b - a;
  if (op == "aten::mul" || op == "aten::mul_") return a * b;
  if (op == "prim::min") return a.min(b);
  if (op == "prim::max") return a.max(b);
  if (op == "aten::eq") return a == b;
  if (op == "aten::ne") return a != b;
  if (op == "aten::lt") return a < b;
  if (op == "aten::le") return a <= b;
  if (op == "aten::gt") return a > b;
  if (op == "aten::ge") return a >= b;
  return std::nullopt;
}

SymFloat power(const SymFloat& base, const SymFloat& exponent) {
  if (!base.is_symbolic() && !exponent.is_symbolic()) {
    return std::pow(base.expect_float(), exponent.expect_float());
  }
  const c10::SymNode any = (base.is_symbolic() ? base : exponent).toSymNodeImpl();
  return SymFloat(base.wrap_node(any)->pow(exponent.wrap_node(any)));
}

std::optional<IValue> unary(std::string_view op, const IValue& value) {
  if (op == "prim::NumToTensor" || op == "aten::ScalarImplicit" || op == "aten::detach")
    return value;
  if (op == "aten::Float" || op == "aten::FloatImplicit") return as_float(value);
  if (op == "aten::sqrt") return power(as_float(value), 0.5);
  if (!is_int(value)) return std::nullopt;
  if (op == "aten::Int" || op == "aten::IntImplicit") return value;
  if (op == "aten::Bool") return value.toSymInt() != 0;
  if (op == "aten::neg") return -value.toSymInt();
  return std::nullopt;
}

std::optional<IValue> binary(std::string_view op, const IValue& a, const IValue& b) {
  if (op == "aten::div") return as_float(a) / as_float(b);
  if (op == "aten::pow") return power(as_float(a), as_float(b));
  if (!is_int(a) || !is_int(b)) return arithmetic(op, as_float(a), as_float(b));
  const SymInt x = a.toSymInt();
  const SymInt y = b.toSymInt();
  if (y.maybe_as_int() == 0) return arithmetic(op, x, y);
  if (op == "aten::floordiv" || op == "aten::floor_divide") return floor_divide(x, y);
  if (op == "aten::remainder") return x >= 0 && y > 0 ? x % y : x - (floor_divide(x, y) * y);
  return arithmetic(op, x, y);
}

bool takes_symbols(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::SymIntType || type->kind() == c10::TypeKind::NumberType ||
         std::ranges::any_of(type->containedTypes(), takes_symbols);
}

IValue as_plain(const IValue& value) {
  if (value.isSymFloat()) return value.toSymFloat().guard_float(__FILE__, __LINE__);
  if (!value.isList()) return value.toSymInt().guard_int(__FILE__, __LINE__);
  return c10::fmap(value.toListRef(), [](const IValue& item) { return as_plain(item).toInt(); });
}

}  // namespace

IValue as_number(const IValue& constant) {
  if (!constant.isTensor()) return constant;
  const at::Tensor& tensor = constant.toTensor();
  const bool is_size =
      tensor.defined() && tensor.dim() == 0 && tensor.is_cpu() && tensor.scalar_type() == at::kLong;
  return is_size ? IValue(*tensor.const_data_ptr<int64_t>()) : constant;
}

std::optional<IValue> on_sizes(std::string_view op, const Stack& inputs, bool traced) {
  if (inputs.empty()) return std::nullopt;
  if (!traced && std::ranges::none_of(inputs, is_symbolic)) {
    return inputs[0].isTensor() ? read_size(op, inputs) : std::nullopt;
  }
  const IValue& a = inputs[0];
  if (inputs.size() == 1) return is_number(a) ? unary(op, a) : std::nullopt;
  const IValue& b = inputs[1];
  if (a.isList() && b.isList() && (op == "aten::eq" || op == "aten::ne")) {
    return (sizes_in(a) == sizes_in(b)) == (op == "aten::eq");
  }
  if (!is_number(a) || !is_number(b)) return std::nullopt;
  // The third input of a traced operator is `alpha`, or how to round.
  if (inputs.size() == 2 || (inputs[2].isInt() && inputs[2].toInt() == 1)) return binary(op, a, b);
  if ((b.isInt() && b.toInt() == 0) || op != "aten::div" || !is_int(a) || !is_int(b) ||
      !inputs[2].isString())
    return std::nullopt;
  return inputs[2].toStringRef() == "floor" ? floor_divide(a.toSymInt(), b.toSymInt())
                                            : a.toSymInt() / b.toSymInt();
}

void adapt_to_schema(const c10::FunctionSchema& schema, Stack& inputs) {
  for (size_t index = 0; index < std::min(inputs.size(), schema.arguments().size()); ++index) {
    IValue& input = inputs[index];
    const c10::TypePtr& type = schema.arguments()[index].real_type();
    if (type->kind() == c10::TypeKind::TensorType && (is_number(input) || input.isBool())) {
      const auto dtype = input.isBool() ? at::kBool : is_int(input) ? at::kLong : at::kFloat;
      input = at::scalar_tensor(input.toScalar(), dtype);
    } else if (!is_symbolic(input) || type->hasFreeVariables() ||
               type->kind() == c10::TypeKind::AnyType) {
      continue;
    } else if (!takes_symbols(type)) {
      input = as_plain(input);
    } else if (input.isList()) {
      input = c10::SymIntArrayRef(sizes_in(input));
    }
  }
}

}  // namespace fake_tensor::script
