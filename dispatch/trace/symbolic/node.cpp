// Formulas as c10::SymInt, SymFloat and SymBool.
#include <absl/strings/str_join.h>

#include <set>

#include "dispatch/compat/call_stack.h"
#include "dispatch/trace/symbolic/dimensions.h"
#include "dispatch/trace/symbolic/polynomial.h"

namespace fake_tensor::symbolic {
namespace {

using c10::SymNode;

SymNode node_of(const Formula& formula);
Formula unwrap(const SymNode& node);

bool branch(const Formula& condition) {
  if (Dimensions* dimensions = Dimensions::current()) return dimensions->branch(condition);
  const std::optional<bool> answer = proven(condition);
  TORCH_CHECK_VALUE(answer, "cannot tell whether ", condition->text,
                    ": these sizes are symbolic, and the scope that declared them has ended or is "
                    "on another thread");
  return *answer;
}

// C++ rounds towards zero and a graph rounds down, so only magnitudes are divided.
Formula divide(Op op, Formula a, Formula b) {
  const Formula zero = constant(0);
  const auto make_positive = [&](Formula& operand, Op test) {
    const Formula condition = simplified(test, operand, zero);
    if (proven(condition) == true || branch(condition)) return false;
    operand = simplified(Op::kSub, zero, operand);
    return true;
  };
  TORCH_CHECK_VALUE(evaluate(b) != 0, "cannot divide ", a->text, " by ", b->text, ", which is 0");
  const bool negative_a = make_positive(a, Op::kGe);
  const bool negative_b = make_positive(b, Op::kGt) && op == Op::kFloorDiv;
  const Formula result = simplified(op, a, b);
  return negative_a != negative_b ? simplified(Op::kSub, zero, result) : result;
}

class Node final : public c10::SymNodeImpl {
 public:
  explicit Node(Formula formula) : formula_(std::move(formula)) {}

  const Formula& formula() const { return formula_; }

  bool is_int() override { return formula_->type == Type::kInt; }
  bool is_float() override { return formula_->type == Type::kFloat; }
  bool is_bool() override { return formula_->type == Type::kBool; }
  bool is_constant() override { return formula_->is_constant(); }
  bool is_symbolic() override { return !is_constant(); }
  bool has_hint() override { return true; }
  std::string str() override { return formula_->text; }
  SymNode clone() override { return SymNode::reclaim_copy(this); }

  SymNode wrap_int(int64_t value) override { return node_of(constant(static_cast<Number>(value))); }
  SymNode wrap_float(double value) override { return node_of(constant(value, Type::kFloat)); }
  SymNode wrap_bool(bool value) override { return node_of(constant(value ? 1 : 0, Type::kBool)); }

  SymNode add(const SymNode& other) override { return with(Op::kAdd, other); }
  SymNode sub(const SymNode& other) override { return with(Op::kSub, other); }
  SymNode mul(const SymNode& other) override { return with(Op::kMul, other); }
  SymNode truediv(const SymNode& other) override { return as_floats(Op::kTrueDiv, other); }
  SymNode pow(const SymNode& other) override { return as_floats(Op::kPow, other); }
  SymNode sym_min(const SymNode& other) override { return with(Op::kMin, other); }
  SymNode sym_max(const SymNode& other) override { return with(Op::kMax, other); }
  SymNode eq(const SymNode& other) override { return with(Op::kEq, other); }
  SymNode ne(const SymNode& other) override { return with(Op::kNe, other); }
  SymNode lt(const SymNode& other) override { return with(Op::kLt, other); }
  SymNode le(const SymNode& other) override { return with(Op::kLe, other); }
  SymNode gt(const SymNode& other) override { return with(Op::kGt, other); }
  SymNode ge(const SymNode& other) override { return with(Op::kGe, other); }
  SymNode sym_and(const SymNode& other) override { return with(Op::kAnd, other); }
  SymNode sym_or(const SymNode& other) override { return with(Op::kOr, other); }
  SymNode sym_not() override { return node_of(negation(formula_)); }
  SymNode sym_float() override { return node_of(as_float(formula_)); }
  SymNode neg() override { return with(Op::kMul, node_of(constant(-1, formula_->type))); }
  SymNode floordiv(const SymNode& other) override {
    return node_of(divide(Op::kFloorDiv, formula_, unwrap(other)));
  }
  SymNode mod(const SymNode& other) override {
    return node_of(divide(Op::kMod, formula_, unwrap(other)));
  }
  SymNode sym_ite(const SymNode& then, const SymNode& otherwise) override {
    return bool_() ? then : otherwise;
  }

  std::optional<int64_t> maybe_as_int() override { return constant_int(); }
  std::optional<int64_t> constant_int() override {
    return is_int() && is_constant() ? std::optional(int_()) : std::nullopt;
  }
  std::optional<bool> constant_bool() override {
    return is_bool() && is_constant() ? proven(formula_) : std::nullopt;
  }
  int64_t int_() override { return static_cast<int64_t>(plain(formula_, "a plain integer")); }
  bool bool_() override { return branch(formula_); }
  int64_t guard_int(const char* /*file*/, int64_t /*line*/) override { return int_(); }
  bool guard_bool(const char* /*file*/, int64_t /*line*/) override { return bool_(); }
  double guard_float(const char* /*file*/, int64_t /*line*/) override {
    return static_cast<double>(plain(formula_, "a plain number"));
  }

  // Whoever asks in these ways has a path that is right for every size.
  bool guard_or_false(const char* /*file*/, int64_t /*line*/) override { return guard_or(false); }
  bool guard_or_true(const char* /*file*/, int64_t /*line*/) override { return guard_or(true); }
  bool statically_known_true(const char* /*file*/, int64_t /*line*/) override {
    return proven(formula_).value_or(false);
  }

 private:
  static Formula as_float(const Formula& formula) {
    return formula->type == Type::kFloat ? formula : simplified(Op::kToFloat, formula);
  }

  SymNode with(Op op, const SymNode& other) const {
    const Formula right = unwrap(other);
    if (right->type != formula_->type) return as_floats(op, other);
    return node_of(simplified(op, formula_, right));
  }

  SymNode as_floats(Op op, const SymNode& other) const {
    return node_of(simplified(op, as_float(formula_), as_float(unwrap(other))));
  }

  // An operator's general path may still give other sizes (squeeze), so its branch is noted.
  bool guard_or(bool otherwise) {
    const Dimensions* dimensions = Dimensions::current();
    const bool in_operator = dimensions != nullptr && dimensions->kernel_branches != nullptr;
    return in_operator ? bool_() : proven(formula_).value_or(otherwise);
  }

  Formula formula_;
};

SymNode node_of(const Formula& formula) {
  Dimensions* dimensions = Dimensions::current();
  if (dimensions == nullptr || formula->is_constant()) return c10::make_intrusive<Node>(formula);
  SymNode& node = dimensions->node_for(formula);
  if (!node) node = c10::make_intrusive<Node>(formula);
  return node;
}

Formula unwrap(const SymNode& node) {
  if (const auto* ours = dynamic_cast<const Node*>(node.get())) return ours->formula();
  if (const auto value = node->constant_bool()) return constant(*value ? 1 : 0, Type::kBool);
  const std::optional<int64_t> value = node->constant_int();
  TORCH_CHECK_VALUE(value, "the size ", node->str(),
                    " is PyTorch's own symbol, and cannot be mixed with a fake_tensor::Dim");
  return constant(static_cast<Number>(*value));
}

// Advice to use sym_size() is of no use where the code that reads is libtorch's.
[[noreturn]] void refuse_plain_read(const std::vector<Formula>& sizes, const char* reader) {
  const std::string what =
      absl::StrJoin(c10::fmap(sizes, [](const Formula& size) { return size->text; }), " and ");
  std::set<std::string> ranges;
  for (const Formula& size : sizes) {
    for (const Symbol* symbol : symbols_in(size)) ranges.insert(describe(*symbol));
  }
  const Dimensions* dimensions = Dimensions::current();
  const std::string module(compat::calling_module());
  const std::string code = dimensions != nullptr ? dimensions->user_code() : "the code";
  const bool several = ranges.size() > 1;
  TORCH_CHECK_VALUE(
      false, module.empty() ? code : "torch::nn::" + module, " reads ", what, " as ", reader,
      ", which would fix the dynamic dimension", several ? "s " : " ",
      absl::StrJoin(ranges, " and "), " to one size. ",
      module.empty() ? "In your own code, use sym_size() and the _symint functions. In place of a "
                       "function of torch::nn::functional, call its operator"
                     : "Call that module's operator in its place",
      ". Or leave ", several ? "these dimensions" : "this dimension", " static.");
}

}  // namespace

c10::SymInt sym_int(const Formula& formula) {
  if (formula->is_constant()) return static_cast<int64_t>(formula->constant);
  return c10::SymInt(node_of(formula));
}

Formula formula_of(const c10::SymInt& size) {
  if (size.is_heap_allocated()) return unwrap(size.toSymNode());
  return constant(static_cast<Number>(size.as_int_unchecked()));
}

Formula formula_of(const c10::IValue& value) {
  if (value.isSymInt()) return formula_of(value.toSymInt());
  if (value.isSymFloat()) return unwrap(value.toSymFloat().toSymNodeImpl());
  if (value.isSymBool()) return unwrap(value.toSymBool().toSymNodeImpl());
  return nullptr;
}

Number plain(const Formula& formula, const char* reader) {
  if (!formula->is_constant()) refuse_plain_read({formula}, reader);
  return formula->constant;
}

void check_plain(c10::SymIntArrayRef sizes, const char* reader) {
  auto formulas = c10::fmap(sizes, [](const c10::SymInt& size) { return formula_of(size); });
  std::erase_if(formulas, std::mem_fn(&Tree::is_constant));
  if (!formulas.empty()) refuse_plain_read(formulas, reader);
}

}  // namespace fake_tensor::symbolic
