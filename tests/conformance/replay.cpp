// Runs ATen calls on fake CPU tensors, in a process without Python. Reads one call per line, as
// replay.py writes it, and answers with its outcome, twice over, as outcome.py describes one.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <dlfcn.h>
#include <fake_tensor/fake_tensor.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

namespace {

// Ordered, because tensors are numbered, and facts compared, in the order in which they appear.
using Json = nlohmann::ordered_json;

at::ScalarType dtype_in(const Json& value) {
  return c10::getStringToDtypeMap().at(value.at("dtype").get<std::string>());
}

double real_in(const Json& text) { return std::strtod(text.get<std::string>().c_str(), nullptr); }

at::Scalar scalar_in(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number()) return value.get<int64_t>();
  if (!value.contains("imaginary")) return real_in(value.at("real"));
  return c10::complex<double>(real_in(value.at("real")), real_in(value.at("imaginary")));
}

at::Tensor wrapped_number(const at::Scalar& number) {
  const fake_tensor::Suspend real;
  at::Tensor tensor = at::scalar_tensor(number, number.type());
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

// Builds the arguments of one call.
class Decoder {
 public:
  c10::IValue decode(const Json& value, const c10::TypePtr& type) {
    if (value.is_null())
      return type->kind() == c10::TensorType::Kind ? at::Tensor() : c10::IValue();
    if (const auto optional = type->cast<c10::OptionalType>()) {
      return decode(value, optional->getElementType());
    }
    if (const auto list = type->cast<c10::ListType>()) {
      c10::impl::GenericList items(list->getElementType());
      for (const Json& item : value) items.push_back(decode(item, list->getElementType()));
      return items;
    }
    if (value.is_string()) return value.get<std::string>();
    if (value.contains("tensor")) return tensor(value);
    if (value.contains("dtype")) return dtype_in(value);
    if (value.contains("device")) return c10::Device(value.at("device").get<std::string>());
    if (type->kind() == c10::TensorType::Kind) return wrapped_number(scalar_in(value));
    if (type->kind() == c10::FloatType::Kind) return scalar_in(value).toDouble();
    return scalar_in(value);
  }

  const std::vector<at::Tensor>& inputs() const { return inputs_; }

 private:
  at::Tensor tensor(const Json& value) {
    at::Tensor& memory = numbered_[value.at("memory")];
    if (!memory.defined()) memory = at::empty({value.at("count").get<int64_t>()}, dtype_in(value));
    at::Tensor& twin = numbered_[value.at("tensor")];
    if (!twin.defined()) {
      twin = memory.as_strided(value.at("sizes").get<std::vector<int64_t>>(),
                               value.at("strides").get<std::vector<int64_t>>(),
                               value.at("offset").get<int64_t>());
      if (value.at("conj")) twin = twin.conj();
      if (value.at("neg")) twin = twin._neg_view();
    }
    return inputs_.emplace_back(twin);
  }

  std::map<int, at::Tensor> numbered_;
  std::vector<at::Tensor> inputs_;
};

std::string python_type(const c10::IValue& value) {
  if (value.isBool()) return "bool";
  if (value.isInt()) return "int";
  if (value.isDouble()) return "float";
  return value.isComplexDouble() ? "complex" : "NoneType";
}

class Notes {
 public:
  explicit Notes(const std::vector<at::Tensor>& inputs) : inputs_(inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) claim("input " + std::to_string(i), inputs[i]);
  }

  void add_output(const c10::IValue& value) {
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) add_output(item);
      return;
    }
    const std::string name = "output " + std::to_string(outputs_++);
    const at::Tensor tensor = value.isTensor() ? value.toTensor() : at::Tensor();
    facts_[name] = tensor.defined() ? describe(name, tensor) : Json{{"type", python_type(value)}};
    facts_[name]["is an input"] =
        std::ranges::any_of(inputs_, [&](const at::Tensor& in) { return in.is_same(tensor); });
  }

  Json finish() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::string name = "input " + std::to_string(i);
      facts_[name] = describe(name, inputs_[i]);
    }
    return {{"facts", facts_}};
  }

 private:
  const std::string& claim(const std::string& name, const at::Tensor& tensor) {
    return owners_.emplace(tensor.storage().unsafeGetStorageImpl(), name).first->second;
  }

  Json describe(const std::string& name, const at::Tensor& tensor) {
    if (tensor.layout() != at::kStrided) return {{"type", "not dense"}};
    return {{"type", fake_tensor::is_fake(tensor) ? "tensor" : "real tensor"},
            {"sizes", tensor.sizes().vec()},
            {"dtype", c10::getDtypeNames(tensor.scalar_type()).first},
            {"device", c10::DeviceTypeName(tensor.device().type(), /*lower_case=*/true)},
            {"requires_grad", tensor.requires_grad()},
            {"storage", claim(name, tensor)},
            {"conj", tensor.is_conj()},
            {"neg", tensor.is_neg()},
            {"offset", tensor.storage_offset()},
            {"strides", tensor.strides().vec()}};
  }

  std::vector<at::Tensor> inputs_;
  std::map<const c10::StorageImpl*, std::string> owners_;
  int outputs_ = 0;
  Json facts_ = Json::object();
};

Json failure(const char* type, const char* message) {
  return {{"failed_in", "forward"}, {"error", message}, {"error_type", type}};
}

Json run(const Json& call) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(
      call.at("name").get<std::string>().c_str(), call.at("overload").get<std::string>().c_str());
  const Json& given = call.at("with");
  Decoder decoder;
  torch::jit::Stack stack;
  for (const c10::Argument& argument : op.schema().arguments()) {
    stack.push_back(given.contains(argument.name())
                        ? decoder.decode(given.at(argument.name()), argument.type())
                        : argument.default_value().value_or(c10::IValue()));
  }
  Notes notes(decoder.inputs());
  op.callBoxed(stack);
  if (stack.empty()) stack.emplace_back();  // Python shows no result as None
  for (const c10::IValue& result : stack) notes.add_output(result);
  return notes.finish();
}

Json observe(const Json& call) {
  try {
    return run(call);
  } catch (const fake_tensor::UnknownValueError& error) {
    return failure("UnknownValueError", error.what_without_backtrace());
  } catch (const fake_tensor::UnsupportedOperatorError& error) {
    return failure("UnsupportedOperatorError", error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return failure("c10::Error", error.what_without_backtrace());
  } catch (const Json::exception&) {
    throw;  // a fault of the harness, which must not pass for a rejection
  } catch (const std::exception& error) {
    return failure("std::exception", error.what());
  }
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

int main() try {
  TORCH_CHECK(dlsym(RTLD_DEFAULT, "Py_Initialize") == nullptr, "Python is in this process");
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard no_warnings(&silence);
  const fake_tensor::FakeTensorMode mode;
  for (std::string line; std::getline(std::cin, line);) {
    const Json call = Json::parse(line);
    std::cout << Json::array({observe(call), observe(call)}) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "conformance_replay: " << error.what() << '\n';
  return 1;
}
