#include "dispatch/trace/symbolic/probe.h"

#include "dispatch/core/call.h"
#include "dispatch/report/reports.h"

namespace fake_tensor::symbolic {
namespace {

int64_t integer_at(const Formula& formula, const Point& point) {
  const Number value = evaluate(formula, point);
  TORCH_CHECK(value > -0x1p63L && value < 0x1p63L, formula->text, " overflows");
  return static_cast<int64_t>(value);
}

at::Tensor tensor_at(const at::Tensor& tensor, const Point& point, dispatch::Mode& mode) {
  if (!dispatch::is_fake(tensor)) return tensor;
  c10::Storage storage = dispatch::new_fake_storage(
      integer_at(formula_of(tensor.storage().sym_nbytes()), point), tensor.device(), mode);
  dispatch::FakeStorage::of(storage)->set_contents(dispatch::fake_storage(tensor)->contents());
  at::Tensor plain = dispatch::fake_over(std::move(storage), tensor.dtype(),
                                         tensor.key_set() & dispatch::kViewBits);
  plain.unsafeGetTensorImpl()->set_sizes_and_strides(
      c10::IntArrayRef(sizes_at(tensor.sym_sizes(), point)), sizes_at(tensor.sym_strides(), point),
      integer_at(formula_of(tensor.sym_storage_offset()), point));
  return plain;
}

c10::IValue numbers_at(const c10::IValue& value, const Point& point) {
  if (value.isSymIntList()) return sizes_at(value.toSymIntVector(), point);
  const Formula formula = formula_of(value);
  if (formula == nullptr) return value;
  if (formula->type == Type::kInt) return integer_at(formula, point);
  if (formula->type == Type::kBool) return evaluate(formula, point) != 0;
  return static_cast<double>(evaluate(formula, point));
}

std::string first_line(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    const std::string message = caught.what();
    return message.substr(0, message.find('\n'));
  }
}

}  // namespace

Probe::Probe(const trace::BoxedCall& call)
    : plan_(call.plan), arguments_(call.arguments().vec()), before_(arguments_) {
  if (!plan_.writes) return;
  trace::replace_tensors(before_, [](const at::Tensor& tensor) {
    return dispatch::is_fake(tensor) ? dispatch::fake_like(tensor, tensor.storage()) : tensor;
  });
}

bool Probe::is_argument(const at::Tensor& tensor) const {
  return std::ranges::any_of(tensors_, [&](const at::Tensor& one) { return one.is_same(tensor); });
}

Trial Probe::at(const Point& point) const {
  const trace::SkipLayers skip_layers;
  // The same machine, with none of the user's policies, ledgers or random state.
  const Options& current = dispatch::current_mode()->options;
  const auto mode =
      dispatch::new_private_mode(Options{.gpu = current.gpu, .devices = current.devices});
  const dispatch::Scope scope(dispatch::Scope::Kind::kEntered, mode);
  Trial trial{point, {}, {}, nullptr};
  try {
    for (const c10::IValue& value : before_) trial.arguments.push_back(numbers_at(value, point));
    trace::replace_tensors(
        trial.arguments, [&](const at::Tensor& tensor) { return tensor_at(tensor, point, *mode); });
    if (plan_.generator != dispatch::Plan::kAbsent) trial.arguments[plan_.generator] = {};
    trial.results = trial.arguments;
    plan_.op.callBoxed(trial.results);
  } catch (const std::exception&) {
    trial.error = std::current_exception();
  }
  return trial;
}

std::vector<int64_t> sizes_at(c10::SymIntArrayRef sizes, const Point& point) {
  return c10::fmap(sizes, [&](const auto& size) { return integer_at(formula_of(size), point); });
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  dispatch::for_each_tensor(values, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

std::string difference(const Trial& trial, c10::ArrayRef<c10::IValue> results) {
  if (trial.error) return c10::str("it fails (", first_line(trial.error), ")");
  const std::vector<at::Tensor> expected = tensors_in(results);
  const std::vector<at::Tensor> actual = tensors_in(trial.results);
  if (expected.size() != actual.size()) {
    return c10::str("it gives ", actual.size(), " tensors and not ", expected.size());
  }
  for (size_t index = 0; index < actual.size(); ++index) {
    const c10::SymIntArrayRef sizes = expected[index].sym_sizes();
    if (actual[index].sizes() == c10::IntArrayRef(sizes_at(sizes, trial.point))) continue;
    return c10::str("it gives size ", actual[index].sizes(), " and not ", sizes);
  }
  return "";
}

}  // namespace fake_tensor::symbolic
