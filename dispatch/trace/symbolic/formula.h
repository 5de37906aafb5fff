// Sizes, and numbers and conditions made from them, as trees over named dimensions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace fake_tensor::symbolic {

// Holds every int64_t exactly, and a product of bounds without overflow.
using Number = long double;

struct Symbol {
  std::string name;
  int64_t min;
  int64_t max;
  bool max_declared;
  int64_t example;
};

enum class Op : uint8_t {
  kConstant,
  kSymbol,
  kToFloat,
  kAdd,
  kSub,
  kMul,
  kFloorDiv,
  kMod,
  kTrueDiv,
  kPow,
  kMin,
  kMax,
  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,
  kAnd,
  kOr,
};

enum class Type : uint8_t { kInt, kFloat, kBool };

struct Tree;
using Formula = std::shared_ptr<const Tree>;

struct Tree {
  bool is_constant() const { return op == Op::kConstant; }
  bool is_comparison() const { return op >= Op::kEq && op <= Op::kGe; }

  Op op = Op::kConstant;
  Type type = Type::kInt;
  Number constant = 0;
  std::shared_ptr<const Symbol> symbol{};
  Formula left{};
  Formula right{};
  // "2*batch + seq". Integers are kept in a normal form, so the text also serves as their identity.
  std::string text{};
};

// How an operation is written (for people, for SymPy, and as the target of a graph node), and what
// it computes.
struct Operation {
  const char* sign;
  int precedence;  // 0 for a function
  const char* sympy;
  const char* target;
  Number (*apply)(Number a, Number b);
};
const Operation& operation(Op op);

Formula constant(Number value, Type type = Type::kInt);
Formula variable(Symbol symbol);

// The tree as it is given. `simplified` (polynomial.h) is what arithmetic uses.
Formula tree(Op op, Formula left, Formula right = nullptr);
Formula negation(const Formula& condition);

// A value for each dimension. One that is left out has its example value.
using Point = std::map<std::string, int64_t>;

Number evaluate(const Formula& formula, const Point& point = {});

// Calls `visit` with the formula and with each of its parts.
void walk(const Formula& formula, const std::function<void(const Tree&)>& visit);

bool uses(const Formula& formula, Op op);

// Each dimension in the formula, once.
std::vector<const Symbol*> symbols_in(const Formula& formula);

}  // namespace fake_tensor::symbolic
