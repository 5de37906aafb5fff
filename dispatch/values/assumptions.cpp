#include "dispatch/values/assumptions.h"

#include <ATen/EmptyTensor.h>

#include "dispatch/core/host.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

// Equal assumptions share a row, and past this many rows so do those of one operator.
constexpr size_t kMaxAssumptionRows = 1000;

thread_local uint64_t read_count = 0;

meta::Result describe_read(const c10::IValue& value) {
  if (value.isScalar()) return value.toScalar();
  if (value.isUnsigned()) return c10::Scalar(value.toUInt());
  const auto spec_of = [](const at::Tensor& tensor) {
    return meta::strided(tensor.sym_sizes(), tensor.sym_strides(), tensor.scalar_type());
  };
  if (value.isTensor() && value.toTensor().defined()) return spec_of(value.toTensor());
  if (!value.isTensorList()) return meta::Absent{};
  meta::SpecList specs;
  for (const c10::IValue& item : value.toListRef()) specs.emplace_back(spec_of(item.toTensor()));
  return specs;
}

void list(Mode& mode, Assumption made) {
  const std::lock_guard lock(mode.mutex);
  const bool full = mode.assumptions.size() >= kMaxAssumptionRows;
  for (Assumption& row : mode.assumptions) {
    const bool same = row.location == made.location && row.cause == made.cause &&
                      row.answer.toComplexDouble() == made.answer.toComplexDouble();
    if (row.op == made.op && (same || full)) {
      ++row.count;
      return;
    }
  }
  mode.assumptions.push_back(std::move(made));
}

[[noreturn]] void refuse(const ValueRequest& request, bool in_mode) {
  std::string way_out = request.problem.advice;
  if (request.assumed) {
    way_out += c10::str(way_out.empty() ? "" : " ", "To go on with ",
                        request.is_size ? "the upper bound" : "zero",
                        in_mode ? ", give the mode " : ", ask inside a mode with ",
                        spelled("UnknownValues::kAssume", "unknown_values=\"assume\""), ".");
  }
  raise(Failure::kUnknownValue,
        c10::str(request.op, request.is_size ? ": the size of its result depends on" : " needs",
                 " the values of a fake tensor, and they are unknown: ", request.problem.cause,
                 ". ", way_out));
}

}  // namespace

at::Tensor RuleData::values_of(const meta::Tensor& tensor) {
  ++read_count;
  Reading reading = read(at::Tensor(tensor));
  if (!reading) problem_ = std::move(reading.problem);
  return reading.tensor;
}

std::optional<std::vector<int64_t>> RuleData::integers_in(const meta::Tensor& tensor) {
  const at::Tensor values = values_of(tensor);
  if (!values.defined()) return std::nullopt;
  const ComputingForReal for_real;
  const at::Tensor integers = values.to(at::kLong).contiguous();
  const auto* first = integers.const_data_ptr<int64_t>();
  return std::vector<int64_t>(first, first + integers.numel());
}

std::optional<int64_t> RuleData::count_nonzero(const meta::Tensor& tensor) {
  const at::Tensor values = values_of(tensor);
  if (!values.defined()) return std::nullopt;
  const ComputingForReal for_real;
  return values.count_nonzero().item<int64_t>();
}

std::optional<meta::Results> RuleData::real_results() {
  bool known = true;
  torch::jit::Stack stack = call_.arguments_with([&](const Operand& operand) {
    if (!operand.argument->read) {
      const ComputingForReal for_real;
      return at::Tensor(at::detail::empty_cpu({0}, operand.tensor->scalar_type()));
    }
    at::Tensor values = known ? values_of(*operand.tensor) : at::Tensor();
    known = values.defined();
    if (!known || !operand.written) return values;
    const ComputingForReal for_real;
    return values.clone();
  });
  if (!known) return std::nullopt;
  const ComputingForReal for_real;
  call_.plan.op.callBoxed(stack);
  meta::Results results;
  for (const c10::IValue& value : stack) results.push_back(describe_read(value));
  return results;
}

c10::SymInt RuleData::assume_size(const c10::SymInt& upper_bound) {
  return dispatch::assume_size(call_.plan.name, problem_, upper_bound);
}

c10::Scalar RuleData::assume_scalar(const c10::Scalar& zero) {
  if (const auto answer = harmless_answer(call_)) return *answer;
  FakeStorage* storage = call_.operands.size() == 1 ? call_.operands[0].storage : nullptr;
  const bool passes = storage != nullptr && storage->contents().unknown.is_validity_check;
  return assume({call_.plan.name, problem_, false, passes ? c10::Scalar(true) : zero});
}

c10::SymInt RuleData::assume_unbounded_size(std::string_view way_out) {
  return assume({call_.plan.name, {problem_.cause, c10::str(way_out, ".")}, true, std::nullopt})
      .toSymInt();
}

uint64_t value_reads() { return read_count; }

c10::Scalar assume(const ValueRequest& request) {
  ++read_count;
  const Active scope = active();
  if (!scope.entered) refuse(request, false);
  const Options& options = scope.mode->options;
  const bool assuming = options.unknown_values == UnknownValues::kAssume;
  if (!assuming && !options.assume) refuse(request, true);

  const c10::Scalar proposed = request.assumed.value_or(0);
  Assumption made{request.op, request.problem.cause, user_location(), request.is_size, proposed};
  if (proposed.isSymbolic()) made.answer = proposed.toSymInt().guard_int(__FILE__, __LINE__);
  std::optional<c10::Scalar> answer = options.assume ? options.assume(made) : std::nullopt;
  if (!answer && assuming) answer = request.assumed;
  if (!answer) refuse(request, true);

  if (!answer->isSymbolic()) {
    // Give the answer the type that the operator returns.
    if (proposed.isBoolean()) answer = answer->toBool();
    if (proposed.isIntegral(/*includeBool=*/false)) answer = answer->toLong();
    if (proposed.isFloatingPoint()) answer = answer->toDouble();
    TORCH_CHECK_VALUE(!request.is_size || answer->toLong() >= 0, request.op,
                      ": the assumed size must not be negative, but is ", answer->toLong());
    made.answer = *answer;
  }
  list(*scope.mode, std::move(made));
  return *answer;
}

c10::SymInt assume_size(const std::string& op, const Problem& problem,
                        const c10::SymInt& upper_bound) {
  const c10::SymInt size = assume({op, problem, true, upper_bound}).toSymInt();
  TORCH_CHECK_VALUE(size <= upper_bound, op, ": the size ", size,
                    " was assumed, and the most it can be is ", upper_bound);
  return size;
}

}  // namespace fake_tensor::dispatch
