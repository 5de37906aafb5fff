#include "dispatch/symbolic/fit.h"

#include <absl/strings/str_join.h>

#include <cmath>
#include <numeric>
#include <set>

#include "dispatch/apply_specs.h"
#include "dispatch/symbolic/node.h"
#include "dispatch/symbolic/polynomial.h"

namespace fake_tensor::symbolic {
namespace {

// The largest stride or scale that is tried.
constexpr int kMaxDivisor = 64;

using Trials = std::vector<Trial>;

// The arguments' symbolic sizes, then the products of neighbouring ones.
std::vector<Formula> candidates_in(const torch::jit::Stack& arguments) {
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
  for (const c10::IValue& argument : arguments) {
    if (argument.isSymInt()) add(argument.toSymInt());
    if (argument.isSymIntList()) add(argument.toSymIntVector());
  }
  for (const at::Tensor& tensor : tensors_in(arguments)) add(tensor.sym_sizes());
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
      : probe_(probe), candidates_(candidates_in(probe.arguments())) {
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
      TORCH_CHECK_VALUE(std::any_of(trials_.begin(), trials_.end(), varies), probe.plan().name,
                        " works for the example's value of ", size->text,
                        " and for no other that was tried. Leave this dimension static.");
    }
  }

  torch::jit::Stack results() {
    torch::jit::Stack stack = trials_.front().results;
    size_t index = 0;
    capture::replace_tensors(stack, [&](const at::Tensor& /*example*/) { return result(index++); });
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

  meta::Shape fit_shape(size_t index) const {
    const int64_t rank = results_.front()[index].dim();
    meta::Shape shape;
    for (int64_t dim = 0; dim < rank; ++dim) {
      std::vector<Number> sizes;
      for (const std::vector<at::Tensor>& results : results_) {
        if (results[index].dim() != rank) give_up("the rank of its result");
        sizes.push_back(static_cast<Number>(results[index].size(dim)));
      }
      const Formula size = fit_size(candidates_, trials_, sizes);
      if (size == nullptr) give_up(c10::str("dimension ", dim, " of its result ", index));
      shape.push_back(sym_int(size));
    }
    return shape;
  }

  // Dense, with its dimensions in the example's order. The argument itself, if that was returned.
  at::Tensor result(size_t index) const {
    const at::Tensor& example = results_.front()[index];
    c10::DimVector order(example.dim());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return example.stride(a) > example.stride(b); });
    const meta::Spec spec = meta::permuted(fit_shape(index), example.scalar_type(), order);
    at::Tensor tensor = over_an_argument(example);
    if (tensor.defined() && texts(tensor.sym_sizes()) == texts(spec.sizes)) return tensor;
    if (!tensor.defined()) {
      const c10::SymInt bytes =
          dispatch::bytes_for(spec.sizes, spec.strides, example.itemsize(), 0);
      tensor = dispatch::fake_over(
          dispatch::new_fake_storage(bytes, example.device(), *dispatch::current_mode()),
          example.dtype(), example.key_set() & dispatch::kViewBits);
      forget_values(tensor);
    }
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides);
    return tensor;
  }

  at::Tensor over_an_argument(const at::Tensor& example) const {
    const std::vector<at::Tensor> symbolic = tensors_in(probe_.arguments());
    const std::vector<at::Tensor> plain = tensors_in(trials_.front().arguments);
    for (size_t index = 0; index < plain.size(); ++index) {
      if (!example.is_alias_of(plain[index])) continue;
      if (probe_.plan().writes && !probe_.plan().changes_metadata) forget_values(symbolic[index]);
      if (example.is_same(plain[index])) return symbolic[index];
      return dispatch::fake_over(symbolic[index].storage(), example.dtype(),
                                 example.key_set() & dispatch::kViewBits);
    }
    return {};
  }

  void forget_values(const at::Tensor& tensor) const {
    dispatch::fake_storage(tensor)->set_contents(
        {nullptr, 0, {&probe_.plan(), nullptr, dispatch::Unknown::Reason::kSymbolic}});
  }

  static std::string texts(c10::SymIntArrayRef sizes) { return c10::str(sizes); }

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
