#include "dispatch/trace/symbolic/dimensions.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "dispatch/trace/symbolic/polynomial.h"

namespace fake_tensor::symbolic {
namespace {

// The bound of a dimension that declares none.
constexpr int64_t kLargestSize = int64_t{1} << 40;
// How far from the example every size is tried, which finds those that a remainder objects to.
constexpr int64_t kNearby = 8;

thread_local Dimensions* innermost = nullptr;

bool is_identifier(const std::string& name) {
  const auto allowed = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  return !name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, allowed);
}

// Some dimensions, each moving from its example towards one of its bounds.
struct Ray {
  Point at(int64_t distance) const {
    Point point;
    for (const Symbol* symbol : moving) {
      point[symbol->name] =
          std::clamp(symbol->example + (sign * distance), symbol->min, symbol->max);
    }
    return point;
  }

  std::vector<const Symbol*> moving;
  int64_t sign;
};

// The distance along the ray at which the two sides of a comparison change order, if they do.
std::optional<int64_t> crossing(const Tree& comparison, const Ray& ray) {
  const auto order = [&](int64_t distance) {
    const Point point = ray.at(distance);
    return evaluate(comparison.left, point) <=> evaluate(comparison.right, point);
  };
  const auto start = order(0);
  int64_t same = 0;
  int64_t changed = kLargestSize;
  if (order(changed) == start) return std::nullopt;
  while (changed - same > 1) {
    const int64_t middle = same + ((changed - same) / 2);
    (order(middle) == start ? same : changed) = middle;
  }
  return changed;
}

// The sizes at which a condition is likeliest to change, nearest first.
std::multimap<int64_t, Point> turning_points(const Formula& condition) {
  const std::vector<const Symbol*> symbols = symbols_in(condition);
  std::vector<Ray> rays;
  for (const int64_t sign : {1, -1}) {
    for (const Symbol* symbol : symbols) rays.push_back({{symbol}, sign});
  }
  if (symbols.size() > 1) rays.insert(rays.end(), {{symbols, 1}, {symbols, -1}});
  std::multimap<int64_t, Point> points;
  for (const Ray& ray : rays) {
    const auto add_from = [&](int64_t first) {
      for (int64_t distance = first; distance <= first + kNearby; ++distance) {
        points.emplace(distance, ray.at(distance));
      }
    };
    add_from(0);
    walk(condition, [&](const Tree& part) {
      const auto distance = part.is_comparison() ? crossing(part, ray) : std::nullopt;
      if (distance > kNearby / 2) add_from(*distance);
    });
  }
  return points;
}

// Divisibility, relations between dimensions and a first upper bound are left to run-time checks.
bool cuts_range(const Formula& condition, const Point& counterexample) {
  if (uses(condition, Op::kMod)) return false;
  if (condition->op == Op::kEq) return !uses(condition, Op::kFloorDiv);
  const std::vector<const Symbol*> symbols = symbols_in(condition);
  if (symbols.size() != 1) return false;
  const Symbol& symbol = *symbols.front();
  return symbol.max_declared || counterexample.at(symbol.name) < symbol.example;
}

// For the counterexample that is nearest to the example.
std::string way_out(const Formula& condition, const Point& counterexample) {
  const std::vector<const Symbol*> symbols = symbols_in(condition);
  if (symbols.size() > 1) {
    const bool equates = condition->left->symbol != nullptr && condition->right->symbol != nullptr;
    return equates ? "Give dimensions that are equal the same name."
                   : "Leave these dimensions static.";
  }
  Symbol narrowed = *symbols.front();
  const auto narrow = [&](int64_t size) {
    if (size < narrowed.example) narrowed.min = std::max(narrowed.min, size + 1);
    if (size > narrowed.example) narrowed.max = std::min(narrowed.max, size - 1);
    narrowed.max_declared |= size > narrowed.example;
  };
  narrow(counterexample.at(narrowed.name));
  for (const auto& [distance, point] : turning_points(condition)) {
    if (evaluate(condition, point) == 0) narrow(point.at(narrowed.name));
  }
  if (narrowed.min == narrowed.max) return "Leave this dimension static.";
  return c10::str("Declare ", describe(narrowed), ", or leave this dimension static.");
}

[[noreturn]] void contradict(const Formula& condition, const Point& counterexample,
                             const std::string& origin, const std::string& evidence) {
  std::vector<std::string> ranges;
  for (const Symbol* symbol : symbols_in(condition)) ranges.push_back(describe(*symbol));
  TORCH_CHECK_VALUE(false, origin, " needs ", condition->text, ", which contradicts the declared ",
                    absl::StrJoin(ranges, " and "), ": it does not hold for ",
                    describe(counterexample), evidence, ". ", way_out(condition, counterexample));
}

}  // namespace

Dimensions::Dimensions() : outer_(std::exchange(innermost, this)) {}

Dimensions::~Dimensions() { innermost = outer_; }

Dimensions* Dimensions::current() { return innermost; }

c10::SymInt Dimensions::declare(const Dim& dim, int64_t example) {
  Symbol symbol{dim.name, dim.min, std::min(dim.max.value_or(kLargestSize), kLargestSize),
                dim.max.has_value(), example};
  TORCH_CHECK_VALUE(is_identifier(dim.name), "a dimension's name must be an identifier, but is \"",
                    dim.name, "\"");
  TORCH_CHECK_VALUE(symbol.min >= 0 && symbol.min <= symbol.max, "the range of ", describe(symbol),
                    " is empty or negative");
  TORCH_CHECK_VALUE(example >= symbol.min && example <= symbol.max, "the example size ", example,
                    " is outside the declared ", describe(symbol));
  const int64_t earlier = given_examples_.try_emplace(dim.name, example).first->second;
  TORCH_CHECK_VALUE(earlier == example, "dimensions named ", dim.name,
                    " must agree, but their example sizes are ", earlier, " and ", example);
  for (const Formula& declared : symbols_) {
    if (declared->text != dim.name) continue;
    TORCH_CHECK_VALUE(describe(*declared->symbol) == describe(symbol), "one name is declared as ",
                      describe(*declared->symbol), " and as ", describe(symbol));
    return sym_int(declared);
  }
  if (symbol.min == symbol.max) return example;
  // Operators treat 0 and 1 specially, and have to take their general path.
  symbol.example = std::min(std::max<int64_t>(example, 2), symbol.max);
  return sym_int(symbols_.emplace_back(variable(std::move(symbol))));
}

std::optional<bool> Dimensions::known(const Formula& condition) {
  const auto [answer, is_new] = answers_.try_emplace(condition->text);
  if (is_new) answer->second = proven(condition);
  return answer->second;
}

bool Dimensions::branch(const Formula& condition) {
  const std::optional<bool> answer = known(condition);
  const bool taken = answer ? *answer : evaluate(condition) != 0;
  if (condition->is_constant() || (answer && kernel_branches != nullptr)) return taken;
  const Formula holds = taken ? condition : negation(condition);
  if (kernel_branches == nullptr) {
    require(holds, "a branch in " + user_code(), "");
  } else if (std::ranges::count(*kernel_branches, holds->text, &Tree::text) == 0) {
    kernel_branches->push_back(holds);
  }
  return taken;
}

void Dimensions::require(const Formula& condition, const std::string& origin,
                         const std::string& evidence) {
  const auto same = [&](const Guard& guard) { return guard.condition->text == condition->text; };
  if (std::ranges::any_of(guards_, same)) return;
  const bool implied = known(condition).has_value();
  if (!implied) {
    const std::optional<Point> point = counterexample(condition);
    if (point && cuts_range(condition, *point)) contradict(condition, *point, origin, evidence);
    answers_[condition->text] = true;
    answers_[negation(condition)->text] = false;
    counterexamples_.clear();
  }
  guards_.push_back({condition, origin, implied});
}

bool Dimensions::would_cut_range(const Formula& condition) {
  if (known(condition)) return false;
  const Formula holds = evaluate(condition) != 0 ? condition : negation(condition);
  const std::optional<Point> point = counterexample(holds);
  return point && cuts_range(holds, *point);
}

bool Dimensions::admits(const Point& point) const {
  return std::ranges::all_of(guards_, [&](const Guard& guard) {
    return guard.implied || evaluate(guard.condition, point) != 0;
  });
}

std::optional<Point> Dimensions::counterexample(const Formula& condition) {
  const auto [entry, is_new] = counterexamples_.try_emplace(condition->text);
  if (!is_new) return entry->second;
  for (const auto& [distance, point] : turning_points(condition)) {
    if (evaluate(condition, point) == 0 && admits(point)) return entry->second = point;
  }
  return std::nullopt;
}

std::vector<Point> Dimensions::samples() const {
  std::vector<Point> points{Point()};
  Point together;
  for (const Formula& declared : symbols_) {
    const Symbol& symbol = *declared->symbol;
    const int64_t example = symbol.example;
    std::vector<int64_t> tried{example};
    for (int64_t size : {example + 1, example - 1, 2 * example, (3 * example) + 2, 4 * example,
                         symbol.min, symbol.max_declared ? symbol.max : 1024 * example}) {
      size = std::clamp(size, symbol.min, symbol.max);
      if (std::ranges::count(tried, size) > 0) continue;
      tried.push_back(size);
      points.push_back({{symbol.name, size}});
    }
    together[symbol.name] = std::min((2 + std::ssize(together)) * example, symbol.max);
  }
  if (together.size() > 1) points.push_back(std::move(together));
  std::erase_if(points, [&](const Point& point) { return !admits(point); });
  return points;
}

std::string Dimensions::user_code() const {
  return last_operator.empty() ? "the code before the first operator"
                               : "the code after " + last_operator;
}

InsideOperator::InsideOperator() {
  if (dimensions_ != nullptr) outer_ = std::exchange(dimensions_->kernel_branches, &branches_);
}

InsideOperator::~InsideOperator() {
  if (dimensions_ != nullptr) dimensions_->kernel_branches = outer_;
}

std::string describe(const Point& point) {
  return absl::StrJoin(point, ", ", absl::PairFormatter(" = "));
}

std::string describe(const Symbol& symbol) {
  return c10::str(symbol.name, " in [", symbol.min, ", ",
                  symbol.max_declared ? c10::str(symbol.max, "]") : "inf)");
}

}  // namespace fake_tensor::symbolic
