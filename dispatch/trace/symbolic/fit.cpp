// Fits formulas to the sizes that an operator gives in trials.
#include <absl/strings/str_join.h>

#include <cmath>
#include <set>

#include "dispatch/trace/symbolic/polynomial.h"
#include "dispatch/trace/symbolic/probe.h"
#include "dispatch/trace/symbolic/tensor.h"

namespace fake_tensor::symbolic {
namespace {

// The largest stride or scale that is tried.
constexpr int kMaxDivisor = 64;

using Trials = std::vector<Trial>;

// The arguments' symbolic sizes, then the products of neighbouring ones.
std::vector<Formula> candidates_in(const Probe& probe) {
  std::vector<Formula> sizes;
  std::vector<Formula> products;
  const auto add = [&](c10::SymIntArrayRef shape) {
    for (size_t first = 0; first < shape.size(); ++first) {
      Formula product = sizes.emplace_back(formula_of(shape[first]));
      for (const c10::SymInt& size : shape.slice(first + 1)) {
        products.push_back(product = simplified(Op::kMul, product, formula_of(size)));
      }
    }
  };
  for (const c10::IValue& argument : probe.arguments()) {
    if (argument.isSymInt()) add(argument.toSymInt());
    if (argument.isSymIntList()) add(argument.toSymIntVector());
  }
  for (const at::Tensor& tensor : probe.tensors()) add(tensor.sym_sizes());
  sizes.insert(sizes.end(), products.begin(), products.end());
  std::erase_if(sizes, [](const Formula& size) { return size->is_constant(); });
  return sizes;
}

// (scale*x + offset)//divisor, if some offset makes that give every size.
Formula fit_line(const Formula& x, Number scale, Number divisor, const Trials& trials,
                 const std::vector<Number>& sizes) {
  Number least = -INFINITY;
  Number most = INFINITY;
  for (size_t index = 0; index < trials.size(); ++index) {
    const Number offset = (sizes[index] * divisor) - (scale * evaluate(x, trials[index].point));
    least = std::max(least, offset);
    most = std::min(most, offset + divisor - 1);
  }
  if (!(least <= most)) return nullptr;
  const Formula scaled = simplified(Op::kMul, constant(scale), x);
  const Formula offset = constant(std::clamp<Number>(0, least, most));
  return simplified(Op::kFloorDiv, simplified(Op::kAdd, scaled, offset), constant(divisor));
}

Formula fit_size(const std::vector<Formula>& candidates, const Trials& trials,
                 const std::vector<Number>& sizes) {
  const auto differs = [&](Number size) { return size != sizes.front(); };
  const auto other = std::find_if(sizes.begin(), sizes.end(), differs);
  if (other == sizes.end()) return constant(sizes.front());
  const Point& other_point = trials[other - sizes.begin()].point;
  for (int divisor = 1; divisor <= kMaxDivisor; ++divisor) {
    for (const Formula& x : candidates) {
      const Number slope = (*other - sizes.front()) / (evaluate(x, other_point) - evaluate(x));
      if (!std::isfinite(slope)) continue;
      const Number scale = divisor == 1 ? std::round(slope) : 1;
      if (Formula line = fit_line(x, scale, divisor, trials, sizes)) return line;
    }
  }
  return nullptr;
}

class Fitter {
 public:
  Fitter(const Probe& probe, const Dimensions& dimensions)
      : probe_(probe), candidates_(candidates_in(probe)) {
    for (const Point& point : dimensions.samples()) {
      Trial trial = probe.at(point);
      if (point.empty() && trial.error) std::rethrow_exception(trial.error);
      // Where it fails, it will fail in the running program too.
      if (trial.error) continue;
      results_.push_back(tensors_in(trial.results));
      trials_.push_back(std::move(trial));
      if (results_.back().size() != results_.front().size()) give_up("the number of its results");
    }
    for (const Formula& size : candidates_) {
      const auto varies = [&](const Trial& trial) {
        return evaluate(size, trial.point) != evaluate(size);
      };
      TORCH_CHECK_VALUE(std::ranges::any_of(trials_, varies), probe.plan().name,
                        " works for the example's value of ", size->text,
                        " and for no other that was tried. Leave this dimension static.");
    }
  }

  torch::jit::Stack results() {
    torch::jit::Stack stack = trials_.front().results;
    size_t index = 0;
    trace::replace_tensors(stack, [&](const at::Tensor& /*example*/) { return result(index++); });
    return stack;
  }

 private:
  [[noreturn]] void give_up(const std::string& what) const {
    std::set<std::string> ranges;
    for (const Formula& size : candidates_) {
      for (const Symbol* symbol : symbols_in(size)) ranges.insert(describe(*symbol));
    }
    TORCH_CHECK_VALUE(false, probe_.plan().name, " takes only plain sizes, and ", what,
                      " is no simple function of ", absl::StrJoin(ranges, " and "),
                      ". Leave the dimension that it depends on static.");
  }

  // The formula for what `measure` gives of result `index`.
  template <typename Measure>
  c10::SymInt fit(size_t index, const std::vector<Formula>& candidates, const std::string& what,
                  const Measure& measure) const {
    std::vector<Number> values;
    for (const std::vector<at::Tensor>& results : results_) {
      if (results[index].dim() != results_.front()[index].dim()) give_up("the rank of its result");
      values.push_back(static_cast<Number>(measure(results[index])));
    }
    const Formula formula = fit_size(candidates, trials_, values);
    if (formula == nullptr) give_up(c10::str(what, " of its result ", index));
    return sym_int(formula);
  }

  // The same for each dimension, where `measure` takes a result and the dimension.
  meta::Shape fit_each(size_t index, const std::vector<Formula>& candidates, const char* what,
                       int64_t (at::TensorBase::*measure)(int64_t) const) const {
    meta::Shape shape;
    for (int64_t dim = 0; dim < results_.front()[index].dim(); ++dim) {
      shape.push_back(fit(index, candidates, c10::str(what, " ", dim),
                          [&](const at::Tensor& result) { return (result.*measure)(dim); }));
    }
    return shape;
  }

  // Taken for dense, a view would lose the copy that contiguous() has to make of it.
  void set_view_layout(size_t index, const at::Tensor& view, const meta::Shape& sizes) const {
    // Its strides and offset follow from those of its base, too.
    std::vector<Formula> candidates = candidates_in(probe_);
    for (const at::Tensor& base : probe_.tensors()) {
      candidates.push_back(formula_of(base.sym_storage_offset()));
      for (const c10::SymInt& stride : base.sym_strides()) candidates.push_back(formula_of(stride));
    }
    const meta::Shape strides = fit_each(index, candidates, "stride", &at::Tensor::stride);
    const c10::SymInt offset =
        fit(index, candidates, "the offset", std::mem_fn(&at::Tensor::storage_offset));
    view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  }

  // The argument itself, if that was returned.
  at::Tensor result(size_t index) const {
    const at::Tensor& example = results_.front()[index];
    const meta::Shape sizes = fit_each(index, candidates_, "dimension", &at::Tensor::size);
    at::Tensor tensor = over_an_argument(example);
    if (!tensor.defined()) {
      tensor = new_fake(dense_like(example, sizes), example.device(),
                        example.key_set() & dispatch::kViewBits);
      forget_values(tensor, probe_.plan());
    } else if (!probe_.is_argument(tensor) || probe_.plan().traits.changes_metadata) {
      set_view_layout(index, tensor, sizes);
    } else if (c10::str(tensor.sym_sizes()) != c10::str(c10::SymIntArrayRef(sizes))) {
      const meta::Spec spec = dense_like(example, sizes);
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides);
    }
    return tensor;
  }

  at::Tensor over_an_argument(const at::Tensor& example) const {
    const std::vector<at::Tensor>& symbolic = probe_.tensors();
    const std::vector<at::Tensor> plain = tensors_in(trials_.front().arguments);
    for (size_t index = 0; index < plain.size(); ++index) {
      if (!example.is_alias_of(plain[index])) continue;
      if (probe_.plan().writes && !probe_.plan().traits.changes_metadata)
        forget_values(symbolic[index], probe_.plan());
      if (example.is_same(plain[index])) return symbolic[index];
      return dispatch::fake_over(symbolic[index].storage(), example.dtype(),
                                 example.key_set() & dispatch::kViewBits);
    }
    return {};
  }

  const Probe& probe_;
  std::vector<Formula> candidates_;
  Trials trials_;
  std::vector<std::vector<at::Tensor>> results_;
};

}  // namespace

torch::jit::Stack fit_results(const Probe& probe, const Dimensions& dimensions) {
  return Fitter(probe, dimensions).results();
}

}  // namespace fake_tensor::symbolic
