#include "dispatch/assume/assumptions.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <absl/cleanup/cleanup.h>

#include "dispatch/assume/guesses.h"
#include "dispatch/core/host.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/raw_memory.h"
#include "dispatch/values/run_recipe.h"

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

bool differ(const c10::Scalar& one, const c10::Scalar& other) {
  return one.toComplexDouble() != other.toComplexDouble();
}

at::Tensor real_scalar(const c10::Scalar& value, c10::ScalarType dtype) {
  const ComputingForReal for_real;
  return at::scalar_tensor(value, value.type()).to(dtype);
}

void list(Mode& mode, Assumption made) {
  const std::lock_guard lock(mode.mutex);
  const bool full = mode.assumptions.size() >= kMaxAssumptionRows;
  for (Assumption& row : mode.assumptions) {
    const bool same = row.location == made.location && row.cause == made.cause &&
                      !differ(row.answer, made.answer);
    if (row.op == made.op && (same || full)) {
      ++row.count;
      return;
    }
  }
  mode.assumptions.push_back(std::move(made));
}

[[noreturn]] void refuse(const ValueRequest& request, bool in_mode) {
  std::string way_out = request.problem.advice;
  if (request.assumed && request.problem.may_be_assumed) {
    way_out += c10::str(way_out.empty() ? "" : " ", "To go on with ",
                        request.is_upper_bound ? "the upper bound"
                        : request.is_size      ? "a guess"
                                               : "zero",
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
  if (!reading && problem().may_be_assumed) problem_ = std::move(reading.problem);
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

std::optional<meta::Results> RuleData::real_results() { return run_on_cpu(/*on_guesses=*/false); }

std::optional<meta::Results> RuleData::run_on_cpu(bool on_guesses) {
  bool known = true;
  torch::jit::Stack stack = call_.arguments_with([&](const Operand& operand) {
    if (!operand.argument->read) {
      const ComputingForReal for_real;
      return at::Tensor(at::detail::empty_cpu({0}, operand.tensor->scalar_type()));
    }
    at::Tensor values = known ? values_of(*operand.tensor) : at::Tensor();
    if (on_guesses && !values.defined()) values = guessed_values(*operand.tensor);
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
  return dispatch::assume_size(call_.plan.name, problem(), upper_bound);
}

c10::Scalar RuleData::assume_scalar(const c10::Scalar& zero) {
  if (const auto answer = harmless_answer(call_)) return *answer;
  const at::Tensor& self = *call_.operands[0].tensor;
  const bool follows = !call_.symbolic && self.numel() <= call_.mode.options.known_value_limit;
  const c10::Scalar proposed =
      follows ? std::get<c10::Scalar>(run_on_cpu(/*on_guesses=*/true).value()[0]) : zero;
  Problem why = problem();
  if (self.requires_grad()) why.cause = "it is computed from weights, and " + why.cause;
  c10::Scalar answer = assume({call_.plan.name, why, false, proposed});
  if (call_.operands.size() == 1 && self.sym_numel() == 1 && differ(answer, proposed)) {
    settle_guess(self, real_scalar(answer, self.scalar_type()));
  }
  return answer;
}

c10::SymInt RuleData::assume_count(const meta::Tensor& mask) {
  if (call_.symbolic) return assume_size(mask.sym_numel());
  const at::Tensor tensor(mask);
  const int64_t total = mask.numel();
  const bool is_small = total <= call_.mode.options.known_value_limit;
  std::optional<int64_t> guessed;
  if (is_small && guess_decides_size(tensor, call_.mode)) {
    const at::Tensor values = guessed_values(tensor);
    const ComputingForReal for_real;
    guessed = values.count_nonzero().item<int64_t>();
  }
  const int64_t count =
      dispatch::assume_size(call_.plan.name, problem(), total, guessed).expect_int();
  if (is_mask(tensor) && count != guessed && (is_small || count == total)) {
    const ComputingForReal for_real;
    settle_guess(tensor, count == total ? real_scalar(true, c10::kBool)
                                        : at::arange(total).lt(count).view(mask.sizes()));
  }
  return count;
}

std::optional<c10::SymInt> RuleData::size_by_assumption(int64_t dim) {
  if (call_.symbolic || !guess_decides_size(*call_.operands[0].tensor, call_.mode))
    return std::nullopt;
  const meta::Results results = run_on_cpu(/*on_guesses=*/true).value();
  return assume({call_.plan.name, problem(), true, std::get<meta::Spec>(results[0]).sizes[dim]})
      .toSymInt();
}

c10::SymInt RuleData::assume_unbounded_size(std::string_view way_out) {
  Problem unbounded = problem();
  if (unbounded.may_be_assumed) unbounded.advice = c10::str(way_out, ".");
  return assume({call_.plan.name, unbounded, true, std::nullopt}).toSymInt();
}

uint64_t value_reads() { return read_count; }

c10::Scalar assume(const ValueRequest& request) {
  ++read_count;
  const Active scope = active();
  if (!scope.entered) refuse(request, false);
  const Options& options = scope.mode->options;
  const bool assuming = options.unknown_values == UnknownValues::kAssume;
  if ((!assuming && !options.assume) || !request.problem.may_be_assumed) refuse(request, true);

  const c10::Scalar proposed = request.assumed.value_or(0);
  Assumption made{request.op, request.problem.cause, user_location(), request.is_size, proposed};
  if (proposed.isSymbolic()) made.answer = proposed.toSymInt().guard_int(__FILE__, __LINE__);
  std::optional<c10::Scalar> answer = options.assume ? options.assume(made) : std::nullopt;
  if (!answer && assuming) {
    answer = request.assumed;
    if (proposed.isIntegral(/*includeBool=*/false) && !request.is_upper_bound) {
      scope.mode->could_be_worse = true;
    }
  }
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

at::Tensor assume_values(const std::string& op, const at::Tensor& tensor) {
  const Problem problem = read(tensor).problem;
  at::Tensor values = guessed_values(tensor);
  const c10::Scalar first = [&] {
    const ComputingForReal for_real;
    return values.as_strided({}, {}).item();
  }();
  const c10::Scalar answer = assume({op, problem, false, first});
  if (!differ(answer, first)) return values;
  values = real_scalar(answer, tensor.scalar_type());
  settle_guess(tensor, values);
  const ComputingForReal for_real;
  return values.expand(tensor.sizes());
}

void write_assumed_values(const Call& call) {
  const auto is_due = [](const Operand& operand) {
    return operand.written && operand.storage != nullptr && is_shared(*operand.storage) &&
           !is_in_its_memory(*operand.storage);
  };
  std::vector<const Operand*> due;
  for (const Operand& operand : call.operands) {
    if (is_due(operand)) due.push_back(&operand);
  }
  const absl::Cleanup shares_again = [&] {
    for (const Operand* one : due) one->storage->set_contents(one->storage->memory().contents);
  };
  for (const Operand* one : due) {
    const at::Tensor values = assume_values(call.plan.name + " into shared memory", *one->tensor);
    const ComputingForReal for_real;
    view_of({*memory_of(*one->storage)}, Geometry(*one->tensor)).copy_(values);
  }
}

c10::SymInt assume_size(const std::string& op, const Problem& problem,
                        const c10::SymInt& upper_bound, std::optional<int64_t> guessed) {
  const c10::SymInt size = assume({op, problem, true, guessed ? *guessed : upper_bound,
                                   !guessed || upper_bound == *guessed})
                               .toSymInt();
  TORCH_CHECK_VALUE(size <= upper_bound, op, ": the size ", size,
                    " was assumed, and the most it can be is ", upper_bound);
  return size;
}

}  // namespace fake_tensor::dispatch
