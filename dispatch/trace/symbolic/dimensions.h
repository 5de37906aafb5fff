// The dimensions that a thread has declared, and the guards that code has put on them.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <unordered_map>

#include "dispatch/trace/symbolic/formula.h"
#include "fake_tensor/dim.h"

namespace fake_tensor::symbolic {

struct Guard {
  Formula condition;
  std::string origin;    // who relies on it
  bool implied = false;  // by the declared ranges, so that nobody has to check it
};

// While one lives, it answers this thread's questions about symbolic sizes.
class Dimensions {
 public:
  Dimensions();
  ~Dimensions();
  Dimensions(const Dimensions&) = delete;
  Dimensions& operator=(const Dimensions&) = delete;

  static Dimensions* current();

  // The same name gives the same symbol. Throws when the example or the bounds differ.
  c10::SymInt declare(const Dim& dim, int64_t example);

  const std::vector<Formula>& symbols() const { return symbols_; }
  const std::vector<Guard>& guards() const { return guards_; }

  // Takes the side that the example takes. In the user's code that becomes a guard at once. An
  // operator's branch is only noted, since most choose a layout or a backend and change no size.
  bool branch(const Formula& condition);

  // Records a guard, or throws if it cuts into a declared range.
  void require(const Formula& condition, const std::string& origin, const std::string& evidence);

  // Whether `require` would throw for the side of this condition that the example takes.
  bool would_cut_range(const Formula& condition);

  // Sizes in range, near the example, that keep every guard and break this condition.
  std::optional<Point> counterexample(const Formula& condition);

  // Sizes in range that keep every guard: the example first, then each dimension varied alone, then
  // all together.
  std::vector<Point> samples() const;

  // One node for each formula, so that a size keeps its identity however it is computed.
  c10::SymNode& node_for(const Formula& formula) { return nodes_[formula->text]; }

  // The conditions that the running operator has branched on. Null in the user's code.
  std::vector<Formula>* kernel_branches = nullptr;
  std::string last_operator;

  // "the code after aten::mm"
  std::string user_code() const;

 private:
  std::optional<bool> known(const Formula& condition);
  bool admits(const Point& point) const;

  Dimensions* outer_;
  std::vector<Formula> symbols_;
  std::map<std::string, int64_t> given_examples_;
  std::vector<Guard> guards_;
  std::unordered_map<std::string, std::optional<bool>> answers_;
  std::unordered_map<std::string, std::optional<Point>> counterexamples_;
  std::unordered_map<std::string, c10::SymNode> nodes_;
};

// While one lives, branches on sizes are an operator's own.
class InsideOperator {
 public:
  InsideOperator();
  ~InsideOperator();
  InsideOperator(const InsideOperator&) = delete;
  InsideOperator& operator=(const InsideOperator&) = delete;

  const std::vector<Formula>& branches() const { return branches_; }

 private:
  Dimensions* dimensions_ = Dimensions::current();
  std::vector<Formula>* outer_ = nullptr;
  std::vector<Formula> branches_;
};

// Formulas as c10::SymInt, SymFloat and SymBool (node.cpp).

// A plain integer when the formula is constant.
c10::SymInt sym_int(const Formula& formula);

Formula formula_of(const c10::SymInt& size);

// Null unless the value is a symbolic number.
Formula formula_of(const c10::IValue& value);

// The value of a constant. For anything else, throws an error that names what `reader` asked for.
Number plain(const Formula& formula, const char* reader);

// The same for all sizes of a tensor.
void check_plain(c10::SymIntArrayRef sizes, const char* reader);

// "batch = 1, seq = 7"
std::string describe(const Point& point);

// "batch in [1, 64]"
std::string describe(const Symbol& symbol);

}  // namespace fake_tensor::symbolic
