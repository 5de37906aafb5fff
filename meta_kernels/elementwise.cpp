#include "meta_kernels/elementwise.h"

#include <c10/core/DefaultDtype.h>

#include "meta_kernels/layouts.h"

namespace fake_tensor::meta {
namespace {

using OperandList = c10::ArrayRef<Operand>;

constexpr ScalarType kNoDtype = ScalarType::Undefined;

// SymInt's own comparisons are calls into libc10, which constant sizes can do without.
bool equal(const SymInt& a, const SymInt& b) {
  if (a.is_heap_allocated() || b.is_heap_allocated()) return a == b;
  return a.as_int_unchecked() == b.as_int_unchecked();
}

bool equal(ShapeRef a, ShapeRef b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const SymInt& x, const SymInt& y) { return equal(x, y); });
}

// Unlike `equal`, it adds no guard on a symbolic size.
bool are_equal_constants(ShapeRef a, ShapeRef b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const SymInt& x, const SymInt& y) {
    return !x.is_heap_allocated() && !y.is_heap_allocated() && equal(x, y);
  });
}

ScalarType promote(ScalarType a, ScalarType b) {
  if (a == kNoDtype || a == b) return b;
  return b == kNoDtype ? a : c10::promoteTypes(a, b);
}

// An operand of lower standing counts only if it is of a higher kind: bool, integer, real, complex.
ScalarType outrank(ScalarType higher, ScalarType lower) {
  if (higher == kNoDtype) return lower;
  if (lower == kNoDtype || c10::isComplexType(higher)) return higher;
  if (c10::isFloatingType(higher)) {
    return c10::isComplexType(lower) ? c10::toComplexType(higher) : higher;
  }
  if (c10::isComplexType(lower)) return lower;
  return higher == c10::kBool || c10::isFloatingType(lower) ? promote(higher, lower) : higher;
}

// A Python number has a kind, but no precision of its own.
ScalarType dtype_of_number(ScalarType stored) {
  if (c10::isComplexType(stored))
    return c10::typeMetaToScalarType(c10::get_default_complex_dtype());
  return c10::isFloatingType(stored) ? c10::get_default_dtype_as_scalartype() : stored;
}

// Whether the strides are exactly those that `at::empty` gives, and there is an element.
bool is_row_major(const Operand& operand) {
  SymInt expected = 1;
  for (size_t dim = operand.sizes.size(); dim-- > 0;) {
    if (!equal(operand.strides[dim], expected) || operand.sizes[dim].maybe_as_int() == 0) {
      return false;
    }
    expected *= operand.sizes[dim];
  }
  return true;
}

bool is_packed(const Operand& operand, c10::IntArrayRef inner_first) {
  SymInt expected = 1;
  for (const int64_t dim : inner_first) {
    if (!equal(operand.strides[dim], expected) && !equal(operand.sizes[dim], 1)) return false;
    expected *= operand.sizes[dim];
  }
  return true;
}

// Whether the elements fill a block of memory in some order. The operand must not be empty.
bool is_dense(const Operand& operand) {
  c10::DimVector left;
  for (size_t dim = 0; dim < operand.sizes.size(); ++dim) {
    if (!equal(operand.sizes[dim], 1)) left.push_back(static_cast<int64_t>(dim));
  }
  SymInt expected = 1;
  while (!left.empty()) {
    auto* const next = std::find_if(left.begin(), left.end(), [&](int64_t dim) {
      return equal(operand.strides[dim], expected);
    });
    if (next == left.end()) return false;
    expected *= operand.sizes[*next];
    left.erase(next);
  }
  return true;
}

// The shortcut for operands of one shape that also agree on a layout.
std::optional<Spec> shared_layout(OperandList operands, ShapeRef sizes, ScalarType dtype) {
  const auto all = [&](auto test) { return std::all_of(operands.begin(), operands.end(), test); };
  if (!all([&](const Operand& each) { return equal(each.sizes, sizes); })) return std::nullopt;

  const c10::DimVector row_major = last_to_first(sizes.size());
  if (all([&](const Operand& each) { return is_packed(each, row_major); }) ||
      equal(product(sizes), 0)) {
    return dense(sizes, dtype);
  }
  if (sizes.size() == 4 && all([](const Operand& each) { return is_packed(each, {1, 3, 2, 0}); })) {
    return dense(sizes, dtype, MemoryFormat::ChannelsLast);
  }
  const ShapeRef strides = operands[0].strides;
  if (all([&](const Operand& each) { return equal(each.strides, strides); }) &&
      is_dense(operands[0])) {
    return strided(sizes, strides, dtype);
  }
  return std::nullopt;
}

// The operand's stride along a dimension of the output, or null where it is broadcast.
const SymInt* stride_along(const Operand& operand, ShapeRef sizes, size_t dim) {
  const size_t missing = sizes.size() - operand.sizes.size();
  if (dim < missing || !equal(operand.sizes[dim - missing], sizes[dim])) return nullptr;
  const SymInt& stride = operand.strides[dim - missing];
  return equal(stride, 0) ? nullptr : &stride;
}

// The first operand that tells two dimensions apart decides which one is inner.
Placement compare(OperandList operands, ShapeRef sizes, size_t inner, size_t outer) {
  for (const Operand& operand : operands) {
    const SymInt* a = stride_along(operand, sizes, inner);
    const SymInt* b = stride_along(operand, sizes, outer);
    if (a == nullptr || b == nullptr) continue;
    if (!equal(*a, *b)) return *a < *b ? Placement::kKeep : Placement::kSwap;
    if (sizes[inner] > sizes[outer]) return Placement::kSwap;
  }
  return Placement::kUndecided;
}

Spec sorted_layout(OperandList operands, ShapeRef sizes, ScalarType dtype) {
  const c10::DimVector inner_first = innermost_first(sizes.size(), [&](size_t inner, size_t outer) {
    return compare(operands, sizes, inner, outer);
  });
  if (std::is_sorted(inner_first.rbegin(), inner_first.rend())) return dense(sizes, dtype);

  // Unlike in `permuted`, an empty dimension zeroes the strides outside it.
  Spec spec = strided(sizes, sizes, dtype);
  SymInt stride = 1;
  for (const int64_t dim : inner_first) {
    spec.strides[dim] = stride;
    stride *= sizes[dim];
  }
  return spec;
}

Shape broadcast_sizes(OperandList operands) {
  Shape sizes;
  for (const Operand& operand : operands) {
    if (sizes.empty()) {
      sizes.assign(operand.sizes.begin(), operand.sizes.end());
    } else if (!operand.sizes.empty() && !are_equal_constants(sizes, operand.sizes)) {
      sizes = broadcast(sizes, operand.sizes);
    }
  }
  return sizes;
}

}  // namespace

Operand::Operand(const Tensor& tensor) {
  if (!tensor.defined()) return;
  sizes = tensor.sym_sizes();
  strides = tensor.sym_strides();
  dtype = tensor.scalar_type();
  is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
  source = &tensor;
}

ScalarType result_type(OperandList operands) {
  ScalarType with_dims = kNoDtype;
  ScalarType zero_dim = kNoDtype;
  ScalarType numbers = kNoDtype;
  for (const Operand& operand : operands) {
    if (!operand.sizes.empty()) {
      with_dims = promote(with_dims, operand.dtype);
    } else if (operand.is_number) {
      numbers = promote(numbers, dtype_of_number(operand.dtype));
    } else {
      zero_dim = promote(zero_dim, operand.dtype);
    }
  }
  return outrank(with_dims, outrank(zero_dim, numbers));
}

ScalarType floating(ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/true) ? c10::get_default_dtype_as_scalartype()
                                                          : dtype;
}

Spec converted(const Tensor& tensor, ScalarType dtype) {
  if (tensor.scalar_type() != dtype) return like(tensor, dtype);
  return spec_of(tensor);
}

Spec elementwise(const Call& call, OperandList operands, ScalarType dtype, ScalarType computed_in) {
  const Shape sizes = broadcast_sizes(operands);
  if (std::all_of(operands.begin(), operands.end(), is_row_major)) return dense(sizes, dtype);

  const bool converts = !call.on_cuda() && computed_in != kNoDtype;
  std::vector<Spec> temporaries;
  Operands inputs;
  for (const Operand& operand : operands) {
    if (converts && operand.dtype != computed_in && operand.source != nullptr &&
        !operand.source->is_non_overlapping_and_dense()) {
      temporaries.reserve(operands.size());  // so that none moves while `inputs` borrows it
      inputs.emplace_back(temporaries.emplace_back(like(*operand.source)));
    } else if (operand.defined()) {
      inputs.push_back(operand);
    }
  }
  std::optional<Spec> shared = shared_layout(inputs, sizes, dtype);
  return shared ? *std::move(shared) : sorted_layout(inputs, sizes, dtype);
}

}  // namespace fake_tensor::meta
