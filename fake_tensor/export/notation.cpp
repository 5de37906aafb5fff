#include "fake_tensor/export/notation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

namespace fake_tensor::archive {
namespace {

using capture::Nesting;
using nlohmann::json;
using symbolic::Formula;
using symbolic::Op;

constexpr int kTreeVersion = 1;

constexpr const char* kPythonKeywords =
    " False None True and as assert async await break class continue def del elif else except "
    "finally for from global if import in is lambda nonlocal not or pass raise return try while "
    "with yield ";

json tree_of(const Nesting& nesting) {
  json tree = {{"type", nullptr}, {"context", nullptr}, {"children_spec", json::array()}};
  if (nesting.kind == Nesting::Kind::kLeaf) return tree;
  constexpr std::array kTypes = {"", "builtins.tuple", "builtins.list", "builtins.dict"};
  tree["type"] = kTypes.at(static_cast<size_t>(nesting.kind));
  tree["context"] = (nesting.kind == Nesting::Kind::kDict ? json(nesting.keys) : json()).dump();
  for (const Nesting& item : nesting.items) tree["children_spec"].push_back(tree_of(item));
  return tree;
}

}  // namespace

std::string symbol_name(size_t index) { return c10::str("s", index); }

std::string sympy_text(const Formula& formula, const std::vector<Formula>& symbols) {
  if (formula->is_constant()) {
    const char* type = formula->type == symbolic::Type::kFloat ? "Float" : "Integer";
    return formula->type == symbolic::Type::kBool ? formula->text
                                                  : c10::str(type, "('", formula->text, "')");
  }
  if (formula->symbol != nullptr) {
    const size_t index =
        std::ranges::find(symbols, formula->text, &symbolic::Tree::text) - symbols.begin();
    return c10::str("Symbol('", symbol_name(index), "', integer=True, ",
                    formula->symbol->min > 0 ? "positive" : "nonnegative", "=True)");
  }
  const std::string left = sympy_text(formula->left, symbols);
  const std::string right = formula->right ? sympy_text(formula->right, symbols) : "";
  if (formula->op == Op::kSub) return c10::str("Add(", left, ", -", right, ")");
  return c10::str(symbolic::operation(formula->op).sympy, "(", left, right.empty() ? "" : ", ",
                  right, ")");
}

std::string tree_text(const Nesting& nesting) {
  return json::array({kTreeVersion, tree_of(nesting)}).dump();
}

void check_weight_name(const std::string& name) {
  const auto ends_a_string = [](char letter) {
    return letter == '"' || letter == '\\' || absl::ascii_iscntrl(letter);
  };
  const auto refuse = [&](const std::string& reason) {
    TORCH_CHECK_VALUE(false, "save: PyTorch could not run a program with a weight named '",
                      absl::CEscape(name), "', because ", reason,
                      ". Register it under another name.");
  };
  if (std::ranges::any_of(name, ends_a_string)) {
    refuse("that has a double quote, a backslash or a control character");
  }
  for (const absl::string_view part : absl::StrSplit(name, '.')) {
    if (!absl::StrContains(part, " ") &&
        absl::StrContains(kPythonKeywords, c10::str(" ", part, " "))) {
      refuse(c10::str("'", part, "' is a keyword of Python's"));
    }
  }
}

}  // namespace fake_tensor::archive
