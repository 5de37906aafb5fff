#include "dispatch/trace/symbolic/formula.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace fake_tensor::symbolic {
namespace {

Number floor_divide(Number a, Number b) { return std::floor(a / b); }
Number modulo(Number a, Number b) { return a - (b * floor_divide(a, b)); }

// In the order of Op.
constexpr std::array<Operation, 20> kOperations = {{
    {"", 0, "", "", nullptr},
    {"", 0, "", "", nullptr},
    {"float", 0, "ToFloat", "torch.sym_float", [](Number a, Number /*absent*/) { return a; }},
    {" + ", 4, "Add", "_operator.add", [](Number a, Number b) { return a + b; }},
    {" - ", 4, "", "_operator.sub", [](Number a, Number b) { return a - b; }},
    {"*", 5, "Mul", "_operator.mul", [](Number a, Number b) { return a * b; }},
    {"//", 5, "FloorDiv", "_operator.floordiv", floor_divide},
    {" % ", 5, "PythonMod", "_operator.mod", modulo},
    {"/", 5, "FloatTrueDiv", "_operator.truediv", [](Number a, Number b) { return a / b; }},
    {"pow", 0, "FloatPow", "_operator.pow", [](Number a, Number b) { return std::pow(a, b); }},
    {"min", 0, "Min", "torch.sym_min", [](Number a, Number b) { return std::min(a, b); }},
    {"max", 0, "Max", "torch.sym_max", [](Number a, Number b) { return std::max(a, b); }},
    {" == ", 3, "Eq", "_operator.eq", [](Number a, Number b) -> Number { return a == b; }},
    {" != ", 3, "Ne", "_operator.ne", [](Number a, Number b) -> Number { return a != b; }},
    {" < ", 3, "Lt", "_operator.lt", [](Number a, Number b) -> Number { return a < b; }},
    {" <= ", 3, "Le", "_operator.le", [](Number a, Number b) -> Number { return a <= b; }},
    {" > ", 3, "Gt", "_operator.gt", [](Number a, Number b) -> Number { return a > b; }},
    {" >= ", 3, "Ge", "_operator.ge", [](Number a, Number b) -> Number { return a >= b; }},
    {" and ", 2, "And", "_operator.and_", [](Number a, Number b) { return std::min(a, b); }},
    {" or ", 1, "Or", "_operator.or_", [](Number a, Number b) { return std::max(a, b); }},
}};

std::string operand_text(const Formula& operand, int least_precedence) {
  const int precedence = operation(operand->op).precedence;
  const bool loose = precedence != 0 && precedence < least_precedence;
  return loose ? absl::StrCat("(", operand->text, ")") : operand->text;
}

std::string text_of(Op op, const Formula& left, const Formula& right) {
  const Operation& spelled = operation(op);
  if (spelled.precedence == 0) {
    return absl::StrCat(spelled.sign, "(", left->text, right ? ", " + right->text : "", ")");
  }
  // "(seq//2)*batch" needs no parentheses to be right, but does to be read.
  const bool mixed = spelled.precedence == 5 && left->op != Op::kMul;
  return absl::StrCat(operand_text(left, spelled.precedence + (mixed ? 1 : 0)), spelled.sign,
                      operand_text(right, spelled.precedence + 1));
}

}  // namespace

const Operation& operation(Op op) { return kOperations.at(static_cast<size_t>(op)); }

Formula constant(Number value, Type type) {
  std::string text =
      type == Type::kFloat ? absl::StrFormat("%#.17g", value) : absl::StrFormat("%.0f", value);
  if (type == Type::kBool) text = value != 0 ? "true" : "false";
  return std::make_shared<Tree>(Tree{.type = type, .constant = value, .text = std::move(text)});
}

Formula variable(Symbol symbol) {
  auto shared = std::make_shared<const Symbol>(std::move(symbol));
  return std::make_shared<Tree>(Tree{.op = Op::kSymbol, .symbol = shared, .text = shared->name});
}

Formula tree(Op op, Formula left, Formula right) {
  const bool is_float = op == Op::kToFloat || left->type == Type::kFloat;
  const Type type = op >= Op::kEq ? Type::kBool : is_float ? Type::kFloat : Type::kInt;
  std::string text = text_of(op, left, right);
  return std::make_shared<Tree>(Tree{.op = op,
                                     .type = type,
                                     .left = std::move(left),
                                     .right = std::move(right),
                                     .text = std::move(text)});
}

Formula negation(const Formula& condition) {
  const Op op = condition->op;
  if (op == Op::kConstant) return constant(condition->constant == 0 ? 1 : 0, Type::kBool);
  if (op == Op::kAnd || op == Op::kOr) {
    return tree(op == Op::kAnd ? Op::kOr : Op::kAnd, negation(condition->left),
                negation(condition->right));
  }
  constexpr std::array kOpposites = {Op::kNe, Op::kEq, Op::kGe, Op::kGt, Op::kLe, Op::kLt};
  return tree(kOpposites.at(static_cast<size_t>(op) - static_cast<size_t>(Op::kEq)),
              condition->left, condition->right);
}

Number evaluate(const Formula& formula, const Point& point) {
  if (formula->is_constant()) return formula->constant;
  if (formula->op == Op::kSymbol) {
    const auto found = point.find(formula->text);
    return static_cast<Number>(found != point.end() ? found->second : formula->symbol->example);
  }
  const Number right = formula->right ? evaluate(formula->right, point) : 0;
  return operation(formula->op).apply(evaluate(formula->left, point), right);
}

void walk(const Formula& formula, const std::function<void(const Tree&)>& visit) {
  if (formula == nullptr) return;
  visit(*formula);
  walk(formula->left, visit);
  walk(formula->right, visit);
}

bool uses(const Formula& formula, Op op) {
  return formula && (formula->op == op || uses(formula->left, op) || uses(formula->right, op));
}

std::vector<const Symbol*> symbols_in(const Formula& formula) {
  std::vector<const Symbol*> symbols;
  walk(formula, [&](const Tree& part) {
    if (part.symbol && std::ranges::count(symbols, part.symbol.get()) == 0) {
      symbols.push_back(part.symbol.get());
    }
  });
  return symbols;
}

}  // namespace fake_tensor::symbolic
