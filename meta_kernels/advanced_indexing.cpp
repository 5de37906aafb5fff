// `self[indices]`, to read and to write, where the indices are integer tensors, masks or None.
#include <ATen/TensorUtils.h>

#include "meta_kernels/cuda/indexing.h"
#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

bool is_mask(const Tensor& index) {
  return index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
}

// The indices, matched with the dimensions of `self` that they select from.
struct Selection {
  c10::DimVector indexed_dims;
  std::vector<Tensor> masks;
  // The integer indices. Each mask joins them as a vector with one position per true element.
  std::vector<Spec> positions;
};

void add_mask(Selection& selection, const Tensor& self, const Tensor& mask, int64_t first_dim) {
  for (int64_t own = 0; own < mask.dim(); ++own) {
    const int64_t dim = first_dim + own;
    TORCH_CHECK_INDEX(mask.sym_size(own) == self.sym_size(dim), "The shape of the mask ",
                      mask.sym_sizes(), " at index ", own,
                      " does not match the shape of the indexed tensor ", self.sym_sizes(),
                      " at index ", dim);
    selection.indexed_dims.push_back(dim);
  }
  if (mask.dim() > 0) selection.masks.push_back(mask);
}

Selection select(const Call& call) {
  const Tensor& self = call.self();
  Selection selection;
  int64_t dim = 0;
  for (const Tensor& index : call.tensors("indices")) {
    const int64_t used = index.defined() && is_mask(index) ? index.dim() : 1;
    TORCH_CHECK_INDEX(dim + used <= self.dim(), "too many indices for tensor of dimension ",
                      self.dim());
    if (index.defined() && is_mask(index)) {
      add_mask(selection, self, index, dim);
    } else if (index.defined()) {
      TORCH_CHECK_INDEX(index.scalar_type() == c10::kLong || index.scalar_type() == c10::kInt,
                        "tensors used as indices must be long, int, byte or bool tensors");
      selection.indexed_dims.push_back(dim);
      selection.positions.push_back(strided(index.sym_sizes(), index.sym_strides(), c10::kLong));
    }
    dim += used;
  }
  TORCH_CHECK_INDEX(!selection.indexed_dims.empty(), call.name(),
                    ": at least one index must be provided");
  return selection;
}

Shape broadcast_positions(const Selection& selection) {
  Shape sizes;
  for (const Spec& index : selection.positions) {
    try {
      sizes = broadcast(sizes, index.sizes);
    } catch (const c10::Error&) {
      TORCH_CHECK_INDEX(false,
                        "shape mismatch: indexing tensors could not be broadcast together with "
                        "shapes ",
                        ShapeRef(sizes), ", ", ShapeRef(index.sizes));
    }
  }
  return sizes;
}

// Turns masks into positions. If their count is unknown, and no other index settles it, the result
// is an upper bound for it, and the masks stand there as one position each.
std::optional<SymInt> count_masks(const Call& call, Selection& selection, bool read_data) {
  std::optional<SymInt> bound;
  for (const Tensor& mask : selection.masks) {
    std::optional<int64_t> count;
    if (is_empty(mask)) {
      count = 0;
    } else if (read_data) {
      count = call.data().count_nonzero(mask);
    }
    if (!count) bound = bound.value_or(0).max(mask.sym_numel());
    selection.positions.push_back(dense({count.value_or(1)}, c10::kLong));
  }
  if (bound && broadcast_positions(selection).back() != 1) return std::nullopt;
  return bound;
}

// `self` with its indexed dimensions replaced by those of the indices, which have no stride in it.
struct Replaced {
  Spec view;
  size_t first;  // where the indices' dimensions start
};

Replaced replace_indexed_dims(const Tensor& self, const Selection& selection, ShapeRef sizes) {
  const c10::DimVector& indexed = selection.indexed_dims;
  const bool adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  Replaced result{strided({}, {}, self.scalar_type()),
                  adjacent ? static_cast<size_t>(indexed.front()) : 0};
  Spec& view = result.view;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (std::binary_search(indexed.begin(), indexed.end(), dim)) {
      TORCH_CHECK_INDEX(self.sym_size(dim) != 0 || product(sizes) == 0,
                        "index is out of bounds for dimension with size 0");
    } else {
      view.sizes.push_back(self.sym_size(dim));
      view.strides.push_back(self.sym_stride(dim));
    }
  }
  view.sizes.insert(view.sizes.begin() + result.first, sizes.begin(), sizes.end());
  view.strides.insert(view.strides.begin() + result.first, sizes.size(), SymInt(0));
  return result;
}

Spec expanded(const Spec& index, ShapeRef sizes) {
  Spec result = strided(sizes, Shape(sizes.size(), SymInt(0)), index.dtype);
  const size_t missing = sizes.size() - index.sizes.size();
  for (size_t dim = 0; dim < index.sizes.size(); ++dim) {
    if (index.sizes[dim] == sizes[missing + dim])
      result.strides[missing + dim] = index.strides[dim];
  }
  return result;
}

// Each index as the kernel reads it: expanded, then viewed with the rank of the result.
std::vector<Spec> aligned_positions(const Call& call, const Selection& selection, ShapeRef sizes,
                                    const Replaced& replaced) {
  std::vector<Spec> indices;
  indices.reserve(selection.positions.size());
  for (const Spec& index : selection.positions) indices.push_back(expanded(index, sizes));
  const auto differs = [&](const Spec& index) { return index.strides != indices[0].strides; };
  if (call.on_cuda() && std::any_of(indices.begin(), indices.end(), differs)) {
    indices = {dense(sizes, c10::kLong)};
  }
  Shape padded(replaced.view.sizes.size(), SymInt(1));
  std::copy(sizes.begin(), sizes.end(), padded.begin() + replaced.first);
  for (Spec& index : indices) {
    const auto strides = at::detail::computeStride(index.sizes, index.strides, padded);
    index = strides ? strided(padded, *strides, c10::kLong) : dense(padded, c10::kLong);
  }
  return indices;
}

Results index(const Call& call) {
  Selection selection = select(call);
  if (const std::optional<SymInt> bound = count_masks(call, selection, /*read_data=*/true)) {
    const SymInt count = selection.masks.size() == 1 ? call.data().assume_count(selection.masks[0])
                                                     : call.data().assume_size(*bound);
    selection.positions.back() = dense({count}, c10::kLong);
  }
  const Shape sizes = broadcast_positions(selection);
  const Replaced replaced = replace_indexed_dims(call.self(), selection, sizes);
  const std::vector<Spec> indices = aligned_positions(call, selection, sizes, replaced);
  Operands operands = {replaced.view};
  operands.append(indices.begin(), indices.end());
  return elementwise(call, operands, replaced.view.dtype, ScalarType::Undefined);
}

// `self[mask] = number` runs as masked_fill_, which converts the number.
bool fills_mask(const Call& call, const Selection& selection) {
  const Tensor& values = call.tensor("values");
  return !call.flag("accumulate") && selection.masks.size() == 1 && selection.positions.empty() &&
         values.device().is_cpu() && values.sym_numel() == 1;
}

// The result has the shape of `self`, so an unknown count only leaves one size unchecked.
void check_values_fit(const Call& call, Selection& selection) {
  const ShapeRef values = call.tensor("values").sym_sizes();
  const bool count_matters = !selection.masks.empty() && product(values) != 1;
  const bool unknown = count_masks(call, selection, count_matters).has_value();
  const Shape sizes = broadcast_positions(selection);
  const Replaced replaced = replace_indexed_dims(call.self(), selection, sizes);
  const ShapeRef target = replaced.view.sizes;
  bool fits = values.size() <= target.size();
  for (size_t own = 0; fits && own < values.size(); ++own) {
    const size_t dim = target.size() - values.size() + own;
    fits = (unknown && dim + 1 == replaced.first + sizes.size()) ||
           values[own].maybe_as_int() == 1 || values[own] == target[dim] || values[own] == 1;
  }
  TORCH_CHECK(fits, "shape mismatch: value tensor of shape ", values,
              " cannot be broadcast to indexing result of shape ", target);
}

Results index_put(const Call& call) {
  const Tensor& self = call.self();
  Selection selection = select(call);
  if (fills_mask(call, selection)) return like(self);
  const ScalarType given = call.tensor("values").scalar_type();
  TORCH_CHECK(given == self.scalar_type(),
              "Index put requires the source and destination dtypes match, got ",
              self.scalar_type(), " for the destination and ", given, " for the source.");
  check_dtype_unless_empty(call, call.tensor("values"),
                           kArithmetic | (kFloat8s - c10::kFloat8_e8m0fnu));
  check_values_fit(call, selection);
  return like(self);
}

constexpr Indices kIndices{"indices", Indices::Into::kEachDim, /*may_be_negative=*/true};

const Rules kAdvancedIndexingRules = {
    {"index",
     index,
     {.values = Values::kGathered,
      .on_cpu = "indices",
      .indices = kIndices,
      .aliasing = Aliasing::kNone},
     cuda::index},
    {"_unsafe_index", kOwnKernel, {.on_cpu = "indices"}},
    {"index_put _index_put_impl _unsafe_index_put",
     index_put,
     {.values = Values::kScattered,
      .any_scalar = "values",
      .anywhere = "indices",
      .indices = kIndices,
      .aliasing = Aliasing::kNone,
      .writes_expanded = true,
      .spares_temporary = true},
     cuda::index_put},
};

}  // namespace
}  // namespace fake_tensor::meta
