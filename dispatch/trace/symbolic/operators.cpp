#include "dispatch/trace/symbolic/operators.h"

#include <c10/core/GradMode.h>

#include "dispatch/trace/symbolic/tensor.h"

namespace fake_tensor::symbolic {
namespace {

bool holds_symbols(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() && is_symbolic(value.toTensor());
  if (!value.isList()) return formula_of(value) != nullptr;
  return std::ranges::any_of(value.toListRef(), holds_symbols);
}

// A tensor that autograd or the caller already knows has to stay the same object.
at::Tensor finished(const at::Tensor& result, const Probe& probe) {
  if (!result.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return result;
  const bool tracked = c10::GradMode::is_enabled() && (result.requires_grad() || result.is_view());
  if (!tracked && dispatch::is_fake(result) && !probe.is_argument(result)) {
    return with_readable_sizes(result);
  }
  fold_constants(result, result);
  return result;
}

Formula with_boundary(const Formula& branch) {
  if (branch->op != Op::kLt && branch->op != Op::kGt) return branch;
  return tree(branch->op == Op::kLt ? Op::kLe : Op::kGe, branch->left, branch->right);
}

// The nearest sizes that break the condition, and for a bound, also some far beyond it.
std::vector<Point> points_against(const Formula& condition, Dimensions& dimensions) {
  const std::optional<Point> nearest = dimensions.counterexample(condition);
  if (!nearest) return {};
  std::vector<Point> points{*nearest};
  if (condition->op == Op::kNe) return points;
  for (const Point& sample : dimensions.samples()) {
    if (evaluate(condition, sample) == 0) points.push_back(sample);
  }
  return points;
}

}  // namespace

void Operators::on_call(trace::BoxedCall& call) {
  const bool symbolic = std::ranges::any_of(call.arguments(), holds_symbols);
  if (dimensions_.kernel_branches != nullptr) {
    if (!symbolic || !run_view(call)) pass(call);
    return;
  }
  // A question such as size() or is_same_size() is the user's own branch.
  if (call.returns_only_numbers()) return pass(call);
  if (symbolic) {
    run_symbolic(call);
  } else {
    const InsideOperator inside;
    pass(call);
  }
  dimensions_.last_operator = call.plan.name;
}

void Operators::run_symbolic(trace::BoxedCall& call) {
  const Probe probe(call);
  const size_t below = call.stack.size() - call.plan.argument_count;
  std::vector<Formula> branches;
  {
    const InsideOperator inside;
    try {
      if (!run_view(call)) pass(call);
      branches = inside.branches();
    } catch (const c10::Error&) {
      // A fitted result would have no place in the autograd graph.
      if (c10::GradMode::is_enabled() &&
          std::ranges::any_of(probe.tensors(), &at::Tensor::requires_grad))
        throw;
      torch::jit::Stack results = fit_results(probe, dimensions_);
      call.stack.resize(below);
      std::move(results.begin(), results.end(), std::back_inserter(call.stack));
      call.sizes_fitted = true;
    }
  }
  guard_branches(std::move(branches), probe, call.results());
  trace::replace_tensors(std::span(call.stack).subspan(below),
                         [&](const at::Tensor& result) { return finished(result, probe); });
}

void Operators::guard_branches(std::vector<Formula> branches, const Probe& probe,
                               c10::ArrayRef<c10::IValue> results) {
  // Once it is known that a size is even, 1 is no longer blamed for a failure.
  const auto divides = [](const Formula& one) {
    return uses(one, Op::kMod) || uses(one, Op::kFloorDiv);
  };
  std::ranges::stable_partition(branches, divides);
  std::map<Point, std::string> differences;
  const auto differs_at = [&](const Point& point) {
    const auto [entry, is_new] = differences.try_emplace(point);
    if (is_new) entry->second = difference(probe.at(point), results);
    return !entry->second.empty();
  };
  for (const Formula& branch : branches) {
    const std::optional<Point> nearest = dimensions_.counterexample(branch);
    if (!nearest) {
      // Two strides that might happen to be equal change no size.
      if (branch->op != Op::kNe) dimensions_.require(branch, probe.plan().name, "");
      continue;
    }
    // Both sides of a branch may agree where they meet, as for a slice that ends at the end.
    const Formula needed = differs_at(*nearest) ? branch : with_boundary(branch);
    const std::vector<Point> points = points_against(needed, dimensions_);
    const auto witness = std::ranges::find_if(points, differs_at);
    if (witness == points.end()) continue;
    dimensions_.require(needed, probe.plan().name,
                        c10::str(". For ", describe(*witness), " ", differences[*witness]));
  }
}

}  // namespace fake_tensor::symbolic
