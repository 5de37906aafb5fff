// A bad argument only has to throw here: the operator then runs on the example's plain sizes, and
// gives PyTorch's own message.
#include <ATen/InferSize.h>
#include <ATen/MethodOperators.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/_unsafe_view_ops.h>

#include <set>

#include "dispatch/trace/symbolic/operators.h"
#include "dispatch/trace/symbolic/polynomial.h"

namespace fake_tensor::symbolic {
namespace {

using c10::IValue;
using c10::SymInt;
using Arguments = c10::ArrayRef<IValue>;

struct View {
  explicit View(const IValue& base)
      : self(base.toTensor()),
        sizes(self.sym_sizes()),
        strides(self.sym_strides()),
        offset(self.sym_storage_offset()) {}

  int64_t wrap(const IValue& dim) const {
    return c10::maybe_wrap_dim(dim.toInt(), self.dim(), false);
  }
  at::Tensor make() const { return self.as_strided_symint(sizes, strides, offset); }

  at::Tensor self;
  c10::SymDimVector sizes;
  c10::SymDimVector strides;
  SymInt offset;
};

IValue view(Arguments arguments) {
  View result(arguments[0]);
  const auto sizes = at::infer_size_dv(arguments[1].toSymIntVector(), result.self.sym_numel());
  const auto strides = at::detail::computeStride(result.sizes, result.strides, sizes);
  TORCH_CHECK(strides, "view size is not compatible with the tensor's strides");
  return result.self.as_strided_symint(sizes, *strides, result.offset);
}

IValue reshape_alias(Arguments arguments) {
  return arguments[0].toTensor().as_strided_symint(arguments[1].toSymIntVector(),
                                                   arguments[2].toSymIntVector());
}

// A branch keeps sizes simple, as where a table of positions is cut to a sequence of no declared
// maximum. Where its guard would cut into a declared range, the size has a min in it.
SymInt lesser(const SymInt& a, const SymInt& b) {
  Dimensions* dimensions = Dimensions::current();
  const Formula is_less = simplified(Op::kLe, formula_of(a), formula_of(b));
  if (dimensions != nullptr && dimensions->would_cut_range(is_less)) return a.min(b);
  return a <= b ? a : b;
}

SymInt at_least_zero(const SymInt& a) {
  Dimensions* dimensions = Dimensions::current();
  const Formula is_positive = simplified(Op::kGe, formula_of(a), constant(0));
  if (dimensions != nullptr && dimensions->would_cut_range(is_positive)) return a.max(0);
  return a >= 0 ? a : 0;
}

// Where a slice starts and how far it reaches, both within its dimension.
std::pair<SymInt, SymInt> extent_of_slice(Arguments arguments) {
  const View base(arguments[0]);
  const SymInt size = base.sizes[base.wrap(arguments[1])];
  const auto position = [&](const IValue& given, const SymInt& absent) {
    if (given.isNone()) return absent;
    const SymInt index = given.toSymInt();
    if (index.maybe_as_int() == std::numeric_limits<int64_t>::max()) return SymInt(size);
    return index >= 0 ? lesser(index, size) : size - lesser(-index, size);
  };
  const SymInt start = position(arguments[2], 0);
  return {start, at_least_zero(position(arguments[3], size) - start)};
}

IValue slice(Arguments arguments) {
  View result(arguments[0]);
  const int64_t dim = result.wrap(arguments[1]);
  const auto [start, length] = extent_of_slice(arguments);
  const SymInt step = arguments[4].toSymInt();
  TORCH_CHECK(step > 0, "slice step must be positive");
  result.sizes[dim] = (length + step - 1) / step;
  result.offset += start * result.strides[dim];
  result.strides[dim] *= step;
  return result.make();
}

IValue expand_view(Arguments arguments) {
  View result(arguments[0]);
  const std::vector<SymInt> wanted = arguments[1].toSymIntVector();
  const int64_t added = std::ssize(wanted) - result.self.dim();
  TORCH_CHECK(added >= 0, "expand cannot remove dimensions");
  result.sizes.insert(result.sizes.begin(), added, SymInt(1));
  result.strides.insert(result.strides.begin(), added, SymInt(0));
  for (int64_t dim = 0; dim < std::ssize(wanted); ++dim) {
    if (dim >= added && wanted[dim].maybe_as_int() == -1) continue;
    if (result.sizes[dim].maybe_as_int() != 1 && result.sizes[dim] == wanted[dim]) continue;
    TORCH_CHECK(result.sizes[dim] == 1 && wanted[dim] >= 0, "only a size of 1 can be expanded");
    if (wanted[dim].maybe_as_int() != 1) result.strides[dim] = 0;
    result.sizes[dim] = wanted[dim];
  }
  return result.make();
}

IValue permute(Arguments arguments) {
  const View base(arguments[0]);
  View result = base;
  std::set<int64_t> seen;
  TORCH_CHECK(arguments[1].toListRef().size() == base.sizes.size(),
              "permute needs every dimension");
  for (const IValue& given : arguments[1].toListRef()) {
    const int64_t dim = base.wrap(given);
    result.sizes[seen.size()] = base.sizes[dim];
    result.strides[seen.size()] = base.strides[dim];
    TORCH_CHECK(seen.insert(dim).second, "permute needs each dimension once");
  }
  return result.make();
}

IValue pieces(View piece, int64_t dim, const std::vector<SymInt>& lengths) {
  SymInt left = piece.sizes[dim];
  std::vector<at::Tensor> results;
  for (const SymInt& length : lengths) {
    TORCH_CHECK(length >= 0, "a piece cannot have a negative size");
    piece.sizes[dim] = length;
    results.push_back(piece.make());
    piece.offset += length * piece.strides[dim];
    left = left - length;
  }
  TORCH_CHECK(left == 0, "the pieces must add up to the whole");
  return results;
}

IValue split_with_sizes(Arguments arguments) {
  const View base(arguments[0]);
  return pieces(base, base.wrap(arguments[2]), arguments[1].toSymIntVector());
}

IValue split(Arguments arguments) {
  const View base(arguments[0]);
  const int64_t dim = base.wrap(arguments[2]);
  const SymInt length = arguments[1].toSymInt();
  TORCH_CHECK(length > 0, "a piece must have a positive size");
  std::vector<SymInt> lengths;
  SymInt left = base.sizes[dim];
  for (; left > length; left = left - length) lengths.push_back(length);
  lengths.push_back(left);
  return pieces(base, dim, lengths);
}

}  // namespace

void spell_out_slice(trace::BoxedCall& call) {
  if (!call.plan.is<at::_ops::slice_Tensor>() || call.arguments()[0].toTensor().dim() == 0) return;
  const InsideOperator inside;
  const auto [start, length] = extent_of_slice(call.arguments());
  const auto is_clamped = [](const SymInt& size) {
    return uses(formula_of(size), Op::kMin) || uses(formula_of(size), Op::kMax);
  };
  if (!is_clamped(start) && !is_clamped(length)) return;
  for (const Formula& branch : inside.branches()) {
    Dimensions::current()->require(branch, call.plan.name, "");
  }
  call.mutable_arguments()[2] = start;
  call.mutable_arguments()[3] = start + length;
}

bool run_view(trace::BoxedCall& call) {
  namespace ops = at::_ops;
  const dispatch::Plan& plan = call.plan;
  IValue (*make)(Arguments) = nullptr;
  if (plan.is<ops::view>() || plan.is<ops::_unsafe_view>()) make = view;
  if (plan.is<ops::_reshape_alias>()) make = reshape_alias;
  if (plan.is<ops::slice_Tensor>()) make = slice;
  if (plan.is<ops::expand>()) make = expand_view;
  if (plan.is<ops::permute>()) make = permute;
  if (plan.is<ops::split_Tensor>()) make = split;
  if (plan.is<ops::split_with_sizes>()) make = split_with_sizes;
  if (make == nullptr) return false;
  IValue result = make(call.arguments());
  torch::jit::drop(call.stack, call.plan.argument_count);
  call.stack.push_back(std::move(result));
  return true;
}

}  // namespace fake_tensor::symbolic
