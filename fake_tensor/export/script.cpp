// Runs a TorchScript method node by node.
//
// libtorch's executor would fuse operators into kernels for the device, keep a plan specialised to
// the fake tensors, assign to the module's attributes, and read every size as a plain integer.
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include "dispatch/core/host.h"
#include "fake_tensor/calling.h"
#include "fake_tensor/export/script_numbers.h"

namespace fake_tensor::internal {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using c10::IValue;
using jit::Stack;

[[noreturn]] void refuse(const jit::Node& node, const char* what) {
  dispatch::raise(
      dispatch::Failure::kUnsupportedOperator,
      c10::str("TorchScript's ", what, " cannot be followed:\n", node.sourceRange().str()));
}

// The attributes as the script sees them. The objects themselves are never assigned to.
class Attributes {
 public:
  IValue& operator()(const IValue& object, const std::string& name) {
    const auto [entry, is_new] = values_.try_emplace({&object.toObjectRef(), name});
    if (!is_new) return entry->second;
    objects_.push_back(object);
    IValue value = object.toObjectRef().getAttr(name);
    if (value.isList()) value = value.toList().copy();
    if (value.isGenericDict()) value = value.toGenericDict().copy();
    return entry->second = std::move(value);
  }

  void write_back() const {
    std::vector<std::pair<at::Tensor, at::Tensor>> writes;
    for (const auto& [key, value] : values_) {
      const auto& [object, name] = key;
      const IValue before = object->getAttr(name);
      if (!object->type()->is_module() || before.is(value)) continue;
      if (before.isTensor() && value.isTensor()) {
        // A clone, since one attribute may have been assigned another's old tensor.
        writes.emplace_back(before.toTensor(), value.toTensor().clone());
        continue;
      }
      TORCH_CHECK(is_unchanged(before, value), "export_program: the script changes its attribute '",
                  name, "', and a program can keep only tensors between calls. Make it a buffer.");
    }
    for (const auto& [target, source] : writes) {
      TORCH_CHECK(target.sym_sizes() == source.sym_sizes() && target.dtype() == source.dtype(),
                  "export_program: the script replaces a tensor of size ", target.sym_sizes(),
                  " and dtype ", target.dtype(), " with one of size ", source.sym_sizes(),
                  " and dtype ", source.dtype());
      target.copy_(source);
    }
  }

 private:
  static bool is_unchanged(const IValue& before, const IValue& after) {
    if (before.isTensor() || after.isTensor() || before.isObject()) return before.is(after);
    return before.tagKind() == after.tagKind() && before == after;
  }

  // By plain pointers, since a pair orders an older release's intrusive_ptr as a bool.
  std::map<std::pair<const c10::ivalue::Object*, std::string>, IValue> values_;
  std::vector<IValue> objects_;  // keeps those alive
};

// One call of a function.
class Frame {
 public:
  explicit Frame(Attributes& attributes) : attributes_(attributes) {}

  Stack run(jit::Block& block, const Stack& inputs) {
    assign(block.inputs(), inputs);
    for (jit::Node* node : block.nodes())
      assign(node->outputs(), run(*node, fetch(node->inputs())));
    return fetch(block.outputs());
  }

  Stack call(jit::Function& function, Stack inputs) const {
    if (function.isGraphFunction()) {
      return Frame(attributes_).run(*jit::toGraphFunction(function).graph()->block(), inputs);
    }
    function.run(inputs);
    return inputs;
  }

 private:
  void assign(at::ArrayRef<jit::Value*> names, const Stack& values) {
    TORCH_CHECK_VALUE(names.size() == values.size(), "TorchScript expected ", names.size(),
                      " values, but got ", values.size());
    for (size_t index = 0; index < names.size(); ++index) values_[names[index]] = values[index];
  }

  Stack fetch(at::ArrayRef<jit::Value*> names) const {
    return c10::fmap(names, [&](const jit::Value* name) { return values_.at(name); });
  }

  Stack call_method(Stack inputs, const std::string& name) const {
    jit::Function& method = inputs[0].toObjectRef().type()->getMethod(name);
    return call(method, std::move(inputs));
  }

  Stack loop(jit::Node& node, Stack inputs) {
    const int64_t trips = inputs[0].toInt();
    // The condition, then what the loop carries.
    Stack state(inputs.begin() + 1, inputs.end());
    for (int64_t trip = 0; trip < trips && state[0].toBool(); ++trip) {
      state[0] = trip;
      state = run(*node.blocks()[0], state);
    }
    return {state.begin() + 1, state.end()};
  }

  static IValue construct(jit::Node& node, Stack inputs) {
    const c10::TypePtr& type = node.output()->type();
    if (const auto tuple = type->cast<c10::TupleType>()) {
      return tuple->name() ? c10::ivalue::Tuple::createNamed(std::move(inputs), tuple)
                           : c10::ivalue::Tuple::create(std::move(inputs));
    }
    if (const auto object = type->cast<c10::ClassType>()) {
      return c10::ivalue::Object::create(c10::StrongTypePtr(object->compilation_unit(), object),
                                         object->numAttributes());
    }
    if (type->kind() == c10::TypeKind::DictType) {
      c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
      for (size_t at = 0; at < inputs.size(); at += 2)
        dict.insert_or_assign(inputs[at], inputs[at + 1]);
      return dict;
    }
    c10::impl::GenericList list(type->containedType(0));
    for (IValue& item : inputs) list.push_back(std::move(item));
    return list;
  }

  static bool is_instance(const jit::Node& node, const IValue& value) {
    const c10::TypePtr type = value.isSymInt() ? c10::IntType::get() : value.type();
    const auto fits = [&](const c10::TypePtr& candidate) { return type->isSubtypeOf(*candidate); };
    return std::ranges::any_of(node.tys(c10::attr::types), fits);
  }

  // A trace wraps sizes in tensors. Here they stay numbers until an operator needs a tensor.
  static bool takes_traced_size(jit::Node& node, const Stack& inputs) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const bool as_tensor = node.kind() == prim::NumToTensor ||
                             node.input(index)->type()->kind() == c10::TypeKind::TensorType;
      if (as_tensor && inputs[index].isScalar()) return true;
    }
    return false;
  }

  static Stack run_operator(jit::Node& node, Stack inputs) {
    const bool traced = takes_traced_size(node, inputs);
    Stack numbers = inputs;
    for (size_t index = 0; traced && index < inputs.size(); ++index) {
      if (node.input(index)->node()->kind() != prim::Constant) continue;
      numbers[index] = script::as_number(inputs[index]);
    }
    if (auto result = script::on_sizes(node.kind().toQualString(), numbers, traced))
      return {*result};
    const jit::Operator* op = node.maybeOperator();
    if (op == nullptr) refuse(node, node.kind().toQualString());
    script::adapt_to_schema(op->schema(), inputs);
    if (op->hasOperation() && op->schema().is_vararg()) inputs.emplace_back(std::ssize(inputs));
    op->getOperation (&node)(inputs);
    return inputs;
  }

  Stack run(jit::Node& node, Stack inputs) {
    switch (node.kind()) {
      case prim::Constant:
        return {node.output()->type()->kind() == c10::TypeKind::FunctionType
                    ? IValue()
                    : jit::toIValue(node.output()).value_or(IValue())};
      case prim::If:
        return run(*node.blocks()[inputs[0].toBool() ? 0 : 1], {});
      case prim::Loop:
        return loop(node, std::move(inputs));
      case prim::CallFunction:
        return call(*node.input(0)->type()->expectRef<c10::FunctionType>().function(),
                    {inputs.begin() + 1, inputs.end()});
      case prim::CallMethod:
        return call_method(std::move(inputs), node.s(c10::attr::name));
      case prim::Enter:
        // Only a pass of the executor gives this one a meaning.
        if (inputs[0].toObjectRef().name().ends_with("autocast")) refuse(node, "autocast");
        return call_method(std::move(inputs), "__enter__");
      case prim::Exit:
        return call_method({inputs[0], {}, {}, {}}, "__exit__");
      case prim::GetAttr:
        return {attributes_(inputs[0], node.s(c10::attr::name))};
      case prim::SetAttr:
        attributes_(inputs[0], node.s(c10::attr::name)) = inputs[1];
        return {};
      case prim::TupleConstruct:
      case prim::ListConstruct:
      case prim::DictConstruct:
      case prim::CreateObject:
        return {construct(node, std::move(inputs))};
      case prim::TupleUnpack:
        return inputs[0].toTupleRef().elements().vec();
      case prim::ListUnpack:
        return inputs[0].toListRef().vec();
      case prim::TupleSlice: {
        const auto* first = inputs[0].toTupleRef().elements().begin();
        return {
            construct(node, Stack(first + node.i(c10::attr::beg), first + node.i(c10::attr::end)))};
      }
      case prim::isinstance:
        return {is_instance(node, inputs[0])};
      case prim::unchecked_cast:
        return inputs;
      case c10::aten::warn:
        return {};
      case prim::fork:
        refuse(node, "fork");
      default:
        return run_operator(node, std::move(inputs));
    }
  }

  Attributes& attributes_;
  std::unordered_map<const jit::Value*, IValue> values_;
};

}  // namespace

IValue run_script(const jit::Module& module, Stack arguments, bool write_back) {
  jit::Function& forward = module.get_method("forward").function();
  arguments.emplace(arguments.begin(), module._ivalue());
  forward.getSchema().checkAndNormalizeInputs(arguments);
  Attributes attributes;
  IValue result = Frame(attributes).call(forward, std::move(arguments)).front();
  if (write_back) attributes.write_back();
  return result;
}

}  // namespace fake_tensor::internal
