#include "dispatch/trace/symbolic/polynomial.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

namespace fake_tensor::symbolic {
namespace {

constexpr Number kLargest = 0x1p63L;

// Sorted factors. A factor is a dimension, or a quotient, remainder, minimum or maximum.
using Product = std::vector<Formula>;

bool text_before(const Formula& a, const Formula& b) { return a->text < b->text; }

// Highest degree first, which makes long division end.
struct Leading {
  bool operator()(const Product& a, const Product& b) const {
    if (a.size() != b.size()) return a.size() > b.size();
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), text_before);
  }
};

// The coefficient of each product, never zero.
using Polynomial = std::map<Product, Number, Leading>;

void add_term(Polynomial& sum, const Product& product, Number coefficient) {
  if ((sum[product] += coefficient) == 0) sum.erase(product);
}

Polynomial plus(Polynomial a, const Polynomial& b, Number times = 1) {
  for (const auto& [product, coefficient] : b) add_term(a, product, coefficient * times);
  return a;
}

Polynomial times(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [p, x] : a) {
    for (const auto& [q, y] : b) {
      Product both;
      std::merge(p.begin(), p.end(), q.begin(), q.end(), std::back_inserter(both), text_before);
      add_term(result, both, x * y);
    }
  }
  return result;
}

Polynomial term(const Product& product, Number coefficient) {
  return coefficient == 0 ? Polynomial() : Polynomial{{product, coefficient}};
}

Polynomial expand(const Formula& formula) {
  switch (formula->op) {
    case Op::kConstant:
      return term({}, formula->constant);
    case Op::kAdd:
      return plus(expand(formula->left), expand(formula->right));
    case Op::kSub:
      return plus(expand(formula->left), expand(formula->right), -1);
    case Op::kMul:
      return times(expand(formula->left), expand(formula->right));
    default:
      return term({formula}, 1);
  }
}

Formula write_term(const Product& product, Number coefficient) {
  TORCH_CHECK(coefficient >= -kLargest && coefficient < kLargest,
              "arithmetic on symbolic sizes overflowed");
  Formula result = coefficient == 1 && !product.empty() ? nullptr : constant(coefficient);
  for (const Formula& factor : product) result = result ? tree(Op::kMul, result, factor) : factor;
  return result;
}

// Positive terms come first: "512 - seq".
Formula write(const Polynomial& polynomial) {
  Formula sum;
  for (const bool positive : {true, false}) {
    for (const auto& [product, coefficient] : polynomial) {
      if ((coefficient > 0) != positive) continue;
      sum = sum ? tree(positive ? Op::kAdd : Op::kSub, sum,
                       write_term(product, std::abs(coefficient)))
                : write_term(product, coefficient);
    }
  }
  return sum ? sum : constant(0);
}

struct Interval {
  Number low;
  Number high;
};

Interval bounds(const Polynomial& polynomial);

Interval bounds_of_factor(const Formula& factor) {
  if (factor->symbol) {
    return {static_cast<Number>(factor->symbol->min), static_cast<Number>(factor->symbol->max)};
  }
  const Interval a = bounds(expand(factor->left));
  const Interval b = bounds(expand(factor->right));
  if (factor->op == Op::kMin) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (factor->op == Op::kMax) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (factor->op == Op::kMod) return {0, b.high - 1};
  // Whoever divides has made sure that the divisor is positive.
  const Number least = std::max<Number>(b.low, 1);
  return {std::floor(std::min(a.low / least, a.low / b.high)),
          std::floor(std::max(a.high / least, a.high / b.high))};
}

// A term that is a minimum or a maximum is tried as each of its sides: seq - min(4, seq) >= 0.
std::optional<Interval> bounds_by_cases(const Polynomial& polynomial) {
  constexpr int kMostTerms = 6;  // each may double the work
  const auto is_extreme = [](const auto& each) {
    return each.first.size() == 1 &&
           (each.first[0]->op == Op::kMin || each.first[0]->op == Op::kMax);
  };
  const auto found = std::ranges::find_if(polynomial, is_extreme);
  if (found == polynomial.end() || polynomial.size() > kMostTerms) return std::nullopt;
  const auto& [product, coefficient] = *found;
  const Polynomial rest = plus(polynomial, term(product, coefficient), -1);
  const Interval a = bounds(plus(rest, expand(product[0]->left), coefficient));
  const Interval b = bounds(plus(rest, expand(product[0]->right), coefficient));
  if ((product[0]->op == Op::kMax) == (coefficient > 0)) {
    return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
  }
  return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
}

// Each factor is counted from its own minimum, so that terms cancel: batch*seq - seq >= 0.
Interval bounds(const Polynomial& polynomial) {
  if (const std::optional<Interval> range = bounds_by_cases(polynomial)) return *range;
  Polynomial shifted;
  std::map<std::string, Number> widths;
  for (const auto& [product, coefficient] : polynomial) {
    Polynomial expanded = term({}, coefficient);
    for (const Formula& factor : product) {
      const Interval range = bounds_of_factor(factor);
      widths[factor->text] = range.high - range.low;
      expanded = times(expanded, plus(term({factor}, 1), term({}, range.low)));
    }
    shifted = plus(std::move(shifted), expanded);
  }
  Interval result{0, 0};
  for (const auto& [product, coefficient] : shifted) {
    Number extreme = coefficient;
    for (const Formula& factor : product) extreme *= widths[factor->text];
    result.low += product.empty() ? extreme : std::min<Number>(extreme, 0);
    result.high += product.empty() ? extreme : std::max<Number>(extreme, 0);
  }
  return result;
}

// Returns the quotient, and leaves in `rest` what the divisor does not go into.
Polynomial divide_terms(Polynomial& rest, const Polynomial& divisor) {
  const auto& [lead, lead_coefficient] = *divisor.begin();
  Polynomial left = std::exchange(rest, {});
  Polynomial quotient;
  while (!left.empty()) {
    const auto [product, coefficient] = *left.begin();
    Product ratio;
    std::set_difference(product.begin(), product.end(), lead.begin(), lead.end(),
                        std::back_inserter(ratio), text_before);
    const Number whole = std::floor(coefficient / lead_coefficient);
    const bool goes_in = ratio.size() + lead.size() == product.size() &&
                         (product.empty() || whole * lead_coefficient == coefficient);
    if (goes_in) {
      add_term(quotient, ratio, whole);
      left = plus(std::move(left), times(divisor, term(ratio, whole)), -1);
    }
    if (auto kept = left.extract(product)) rest.insert(std::move(kept));
  }
  return quotient;
}

int64_t common_factor(const Polynomial& polynomial, int64_t start = 0) {
  for (const auto& [product, coefficient] : polynomial) {
    start =
        std::gcd(start, std::abs(coefficient) < kLargest ? static_cast<int64_t>(coefficient) : 1);
  }
  return start;
}

Formula division(Op op, const Formula& left, const Formula& right) {
  Polynomial divisor = expand(right);
  TORCH_CHECK_VALUE(!divisor.empty(), "cannot divide ", left->text, " by zero");
  Polynomial rest = expand(left);
  const Polynomial quotient = divide_terms(rest, divisor);
  if (rest.empty() || (bounds(rest).low >= 0 && bounds(plus(divisor, rest, -1)).low >= 1)) {
    return write(op == Op::kMod ? rest : quotient);
  }
  const auto common = static_cast<Number>(common_factor(divisor, common_factor(rest)));
  for (Polynomial* side : {&rest, &divisor}) {
    for (auto& [product, coefficient] : *side) coefficient /= common;
  }
  const Formula factor = tree(op, write(rest), write(divisor));
  return write(op == Op::kMod ? term({factor}, common) : plus(quotient, term({factor}, 1)));
}

Formula extreme(Op op, const Formula& left, const Formula& right) {
  const Interval difference = bounds(plus(expand(left), expand(right), -1));
  if (difference.low >= 0) return op == Op::kMax ? left : right;
  if (difference.high <= 0) return op == Op::kMax ? right : left;
  return text_before(left, right) ? tree(op, left, right) : tree(op, right, left);
}

Formula connective(Op op, const Formula& left, const Formula& right) {
  if (const auto known = proven(left)) return *known == (op == Op::kAnd) ? right : left;
  if (const auto known = proven(right)) return *known == (op == Op::kAnd) ? left : right;
  return tree(op, left, right);
}

// 2*batch is never odd.
bool misses_zero(Polynomial difference, Interval range) {
  if (range.low > 0 || range.high < 0) return true;
  const auto offset = difference.extract(Product());
  const auto step = static_cast<Number>(common_factor(difference));
  return offset && std::fmod(offset.mapped(), step) != 0;
}

}  // namespace

Formula simplified(Op op, const Formula& left, const Formula& right) {
  if (op == Op::kAnd || op == Op::kOr) return connective(op, left, right);
  Formula whole = tree(op, left, right);
  if (whole->type != Type::kInt) {
    const bool folds = left->is_constant() && (right == nullptr || right->is_constant());
    return folds ? constant(evaluate(whole), whole->type) : whole;
  }
  if (op == Op::kFloorDiv || op == Op::kMod) return division(op, left, right);
  if (op == Op::kMin || op == Op::kMax) return extreme(op, left, right);
  return write(expand(whole));
}

std::optional<bool> proven(const Formula& condition) {
  const Op op = condition->op;
  if (op == Op::kConstant) return condition->constant != 0;
  if (!condition->is_comparison()) {
    const auto left = proven(condition->left);
    const auto right = proven(condition->right);
    if (left == (op == Op::kOr) || right == (op == Op::kOr)) return op == Op::kOr;
    return left && right ? left : std::nullopt;
  }
  if (condition->left->type != Type::kInt) return std::nullopt;
  const Polynomial difference = plus(expand(condition->left), expand(condition->right), -1);
  const Interval range = bounds(difference);
  if (op == Op::kEq || op == Op::kNe) {
    if (range.low == 0 && range.high == 0) return op == Op::kEq;
    return misses_zero(difference, range) ? std::optional(op == Op::kNe) : std::nullopt;
  }
  // The comparison splits the integers into those below `cut`, and the others.
  const Number cut = op == Op::kLt || op == Op::kGe ? 0 : 1;
  if (range.high >= cut && range.low < cut) return std::nullopt;
  return (range.high < cut) == (op == Op::kLt || op == Op::kLe);
}

}  // namespace fake_tensor::symbolic
