#include "dispatch/core/observer.h"

namespace fake_tensor::dispatch {
namespace {

thread_local const Caller* innermost_caller = nullptr;

}  // namespace

Caller::Caller(const Plan& operator_plan, Calls calls, std::span<const Operand> its_operands)
    : plan(operator_plan),
      operands(its_operands),
      outer(std::exchange(innermost_caller, this)),
      hides_calls(calls == Calls::kOnlyFindShapes || (outer != nullptr && outer->hides_calls)) {}

Caller::~Caller() { innermost_caller = outer; }

const Caller* Caller::innermost() { return innermost_caller; }

}  // namespace fake_tensor::dispatch
