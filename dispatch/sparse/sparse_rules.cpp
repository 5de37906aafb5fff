// Sparse operators, in terms of dense ones on their indices and values.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_embedding_bag_sparse_backward.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/zeros.h>

#include "dispatch/core/observer.h"
#include "dispatch/sparse/rules.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using enum ComponentRule::Use;

Tensor as_coo(const Tensor& sparse) { return sparse.is_sparse() ? sparse : sparse.to_sparse(); }

Tensor new_coo(const Tensor& model, const Tensor& indices, const Tensor& values, bool coalesced) {
  return at::_sparse_coo_tensor_unsafe(indices, values, model.sizes(),
                                       values.options().layout(c10::kSparse), coalesced);
}

c10::List<std::optional<Tensor>> positions_in(const Tensor& coo) {
  c10::List<std::optional<Tensor>> positions;
  for (const Tensor& along_one_dim : coo._indices().unbind(0)) positions.push_back(along_one_dim);
  return positions;
}

Tensor result_of(const Call& call, const Tensor& sparse) {
  const Tensor& self = call.arguments[0].toTensor();
  return call.plan.signature.in_place ? take_components(self, sparse) : sparse;
}

Tensor coalesce(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  if (self._nnz() < 2) return self.clone()._coalesced_(true);
  const Tensor indices = self._indices();
  Tensor flat = at::zeros({self._nnz()}, indices.options());
  for (int64_t dim = 0; dim < self.sparse_dim(); ++dim) flat = flat * self.size(dim) + indices[dim];
  const auto [distinct, slots, counts] =
      at::_unique2(flat, /*sorted=*/true, /*return_inverse=*/true);
  c10::DimVector sizes(self._values().sizes());
  sizes[0] = distinct.numel();
  return new_coo(self,
                 indices.new_zeros({indices.size(0), sizes[0]}).index_copy_(1, slots, indices),
                 self._values().new_zeros(sizes).index_add_(0, slots, self._values()), true);
}

Tensor add_to_dense(const Call& call, const Tensor& dense, const Tensor& sparse) {
  const bool in_place = call.plan.signature.in_place;
  const Tensor sum =
      in_place ? dense : dense.to(at::result_type(dense, sparse), false, /*copy=*/true);
  const Tensor coo = as_coo(sparse);
  const c10::Scalar alpha = call.argument("alpha").toScalar();
  const Tensor values =
      (alpha.equal(1) ? coo._values() : coo._values() * alpha).to(sum.scalar_type());
  if (coo.sparse_dim() == 0) return sum.add_(values.sum(0));
  return sum.index_put_(positions_in(coo), values, /*accumulate=*/true);
}

// CUDA stores the elements of both, one after the other. The CPU merges them.
Tensor add(const Call& call) {
  if (!call.plan.signature.outs.empty() || !call.arguments[1].isTensor()) return {};
  const Tensor& self = call.arguments[0].toTensor();
  const Tensor& other = call.arguments[1].toTensor();
  if (!has_components(other) || self.sizes() != other.sizes()) return {};
  if (!has_components(self)) return add_to_dense(call, self, other);
  if (!self.is_sparse() || !other.is_sparse() || self.sparse_dim() != other.sparse_dim() ||
      self.dtype() != other.dtype() ||
      (call.device.is_cpu() && is_cheap_to_read(self) && is_cheap_to_read(other))) {
    return {};
  }
  const Tensor added = (other._values() * call.argument("alpha").toScalar()).to(self.scalar_type());
  if (other._nnz() == 0) return call.plan.signature.in_place ? self : self.clone();
  if (self._nnz() == 0)
    return result_of(call, with_components(other, {other._indices().clone(), added}));
  const Tensor sum = new_coo(self, at::cat({self._indices(), other._indices()}, 1),
                             at::cat({self._values(), added}), false);
  const bool merges =
      call.device.is_cpu() ? self.is_coalesced() && other.is_coalesced() : sum._nnz() > sum.numel();
  return result_of(call, merges ? sum.coalesce() : sum);
}

Tensor scale(const Call& call) {
  if (!call.plan.signature.outs.empty() || call.operands.size() != 2) return {};
  const bool is_first = has_components(*call.operands[0].tensor);
  const Tensor& sparse = *call.operands[is_first ? 0 : 1].tensor;
  const Tensor& factor = *call.operands[is_first ? 1 : 0].tensor;
  if (has_components(factor) || factor.dim() > 0 || (!is_first && call.plan.writes)) return {};
  Components components = components_of(sparse);
  if (call.plan.writes) {
    components.back().mul_(factor);
    return sparse;
  }
  for (Tensor& component : components)
    component = &component == &components.back() ? component * factor : component.clone();
  return with_components(sparse, components);
}

Tensor sparse_mask(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  const Tensor& mask = call.arguments[1].toTensor();
  const bool is_plain = mask.is_sparse() ? mask.sparse_dim() > 0
                                         : mask.layout() == c10::kSparseCsr && mask.dim() == 2;
  if (has_components(self) || self.sizes() != mask.sizes() || !is_plain) return {};
  Components components = components_of(mask);
  for (Tensor& component : components)
    component = &component == &components.back() ? self.index(positions_in(as_coo(mask)))
                                                 : component.clone();
  return with_components(mask, components);
}

Tensor embedding_bag_gradient(const Call& call) {
  const auto tensor = [&](std::string_view name) { return call.argument(name).toTensor(); };
  const Tensor indices = tensor("indices");
  const Tensor offsets = tensor("offsets").to(indices.scalar_type());
  Tensor bags = tensor("offset2bag");
  // The CPU's forward pass may not have said which bag each index is in.
  if (bags.numel() == 0) {
    const Tensor starts = indices.new_zeros({indices.numel() + 1})
                              .index_add_(0, offsets, offsets.new_ones(offsets.sizes()));
    bags = starts.cumsum(0, indices.scalar_type()).narrow(0, 0, indices.numel()) - 1;
  }
  return at::_embedding_bag_sparse_backward(
      tensor("grad"), indices, offsets, bags, tensor("bag_size"),
      call.argument("num_weights").toInt(), call.argument("scale_grad_by_freq").toBool(),
      call.argument("mode").toInt(), call.argument("per_sample_weights").toOptional<Tensor>(),
      call.argument("padding_idx").toInt());
}

// The dense operator gives the shape. Each sparse operand becomes one unknown number, expanded.
Tensor dense_product(const Call& call) {
  const auto sparse = [](const Operand& operand) { return has_components(*operand.tensor); };
  const auto written_sparse = [&](const Operand& operand) {
    return operand.written && sparse(operand);
  };
  if (std::ranges::count_if(call.operands, sparse) != 1 ||
      std::ranges::any_of(call.operands, written_sparse))
    return {};
  torch::jit::Stack stack = call.arguments_with([&](const Operand& operand) {
    const Tensor& tensor = *operand.tensor;
    if (!sparse(operand)) return tensor;
    const Unknown why{&call.plan, nullptr, Unknown::Reason::kSparseProduct};
    Tensor one = fake_over(
        new_fake_storage(static_cast<int64_t>(tensor.itemsize()), tensor.device(), call.mode, why),
        tensor.dtype());
    one.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), c10::DimVector(tensor.dim()));
    return one;
  });
  {
    const Caller hidden(call.plan, Caller::Calls::kOnlyFindShapes);
    call.plan.op.callBoxed(stack);
  }
  const std::array<const Tensor*, 1> result{&stack[0].toTensor()};
  notify(
      {call.plan, call.operands, result, call.mode, call.device, [&] { return call.arguments; }});
  return *result[0];
}

constexpr ComponentRule kSparseRules[] = {
    {"empty empty_like _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors "
     "_indices _values indices values crow_indices col_indices ccol_indices row_indices _nnz "
     "sparse_dim dense_dim _dimI _dimV is_coalesced _coalesced copy copy_sparse_to_sparse resize "
     "resize_as_sparse sparse_resize sparse_resize_and_clear zero fill normal permute unsqueeze "
     "select view_as_real view_as_complex is_pinned _pin_memory",
     nullptr},
    {"_to_dense _to_sparse _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc sum cat "
     "norm native_norm linalg_vector_norm any div threshold_backward",
     nullptr, kUnlessCheap},
    {"_to_copy", move_components},
    {"_coalesce", coalesce},
    {"_embedding_bag_backward", embedding_bag_gradient},
    {"add", add},
    {"mul", scale},
    {"sparse_mask", sparse_mask, kUnlessCheap},
    {"mm addmm bmm mv addmv", dense_product, kUnlessCheap},
};

}  // namespace

std::span<const ComponentRule> sparse_rules() { return kSparseRules; }

}  // namespace fake_tensor::dispatch
