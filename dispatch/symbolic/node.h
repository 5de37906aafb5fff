// Formulas as c10::SymInt, SymFloat and SymBool.
#pragma once

#include <c10/core/SymInt.h>

#include "dispatch/symbolic/formula.h"

namespace c10 {
struct IValue;
}  // namespace c10

namespace fake_tensor::symbolic {

// A plain integer when the formula is constant.
c10::SymInt sym_int(const Formula& formula);

Formula formula_of(const c10::SymInt& size);

// Null unless the value is a symbolic number.
Formula formula_of(const c10::IValue& value);

// The value of a constant. For anything else, throws an error that names what `reader` asked for.
Number plain(const Formula& formula, const char* reader);

}  // namespace fake_tensor::symbolic
