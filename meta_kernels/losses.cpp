#include <ATen/core/Reduction.h>

#include "dispatch/compat/version.h"
#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

bool reduces(const Call& call) { return call.integer("reduction") != at::Reduction::None; }

Spec reduced_loss(const Call& call, Spec losses) {
  return reduces(call) ? dense({}, losses.dtype) : std::move(losses);
}

void check_thresholds(const Call& call) {
  TORCH_CHECK(!call.has("beta") || call.real("beta") >= 0, call.name(),
              " does not support negative values for beta.");
  TORCH_CHECK(!call.has("delta") || call.real("delta") > 0, call.name(),
              " does not support non-positive values for delta.");
}

// Losses that compare each element with its target.

Spec compared(const Call& call) {
  check_thresholds(call);
  const Operands inputs = {call.tensor("self"), call.tensor("target"), call.tensor("grad_output")};
  const ScalarType dtype = result_type(inputs);
  check_dtype(call, dtype, kFloats);
  return elementwise(call, inputs, dtype).castable();
}

// These kernels write into a tensor made for `self`, which broadcasting may resize.
Spec written_into(const Call& call, Spec prepared, Spec computed) {
  if (call.has_out()) return computed;
  TORCH_CHECK(c10::canCast(computed.dtype, prepared.dtype), call.name(), ": result type ",
              computed.dtype, " can't be cast to the desired output type ", prepared.dtype);
  computed.dtype = prepared.dtype;
  return preallocated(call, std::move(prepared), std::move(computed));
}

Results regression_loss(const Call& call) { return reduced_loss(call, compared(call)).castable(); }

Results huber_loss(const Call& call) {
  return reduced_loss(call, written_into(call, like(call.self()), compared(call))).castable();
}

Results regression_loss_backward(const Call& call) {
  return written_into(call, contiguous_like(call.tensor("self")), compared(call));
}

Shape squeezed(const Tensor& tensor) {
  Shape sizes;
  for (const SymInt& size : tensor.sym_sizes()) {
    if (size != 1) sizes.push_back(size);
  }
  return sizes;
}

void check_broadcasts_to(const Call& call, const char* argument, ShapeRef sizes, ShapeRef to) {
  TORCH_CHECK(ShapeRef(broadcast(sizes, to)) == to, call.name(), ": ", argument, " of size ", sizes,
              " doesn't match the broadcast shape ", to);
}

Spec cross_entropies(const Call& call) {
  const Tensor& self = call.tensor("self");
  check_same_dtype(call, "self", {"target", "grad_output"});
  check_dtype(call, self.scalar_type(), kFloats);
  for (const char* name : {"target", "grad_output"}) {
    if (!call.has(name) || call.tensor(name).sym_sizes() == self.sym_sizes()) continue;
    check_broadcasts_to(call, name, squeezed(call.tensor(name)), squeezed(self));
  }
  if (call.has("weight")) {
    check_broadcasts_to(call, "weight", call.tensor("weight").sym_sizes(), self.sym_sizes());
  }
  return like(self);
}

Results binary_cross_entropy(const Call& call) { return reduced_loss(call, cross_entropies(call)); }

// Losses over classes.

void check_class_weights(const Call& call, const SymInt& classes) {
  const Tensor& weight = call.tensor("weight");
  TORCH_CHECK(!weight.defined() || (weight.dim() <= 1 && weight.sym_numel() == classes),
              call.name(), ": weight tensor should be defined either for all ", classes,
              " classes or no classes but got weight tensor of shape: ", weight.sym_sizes());
  check_same_dtype(call, "self", {"weight", "grad_output"});
}

void check_labels(const Call& call, Dtypes allowed) {
  const ScalarType dtype = call.tensor("target").scalar_type();
  TORCH_CHECK(allowed.contains(dtype), call.name(), ": expected scalar type Long but found ",
              dtype);
}

// Each of these checks the arguments and gives the sizes of the losses before any reduction.
using LossSizes = Shape (*)(const Call&);

Shape nll_sizes(const Call& call) {
  const Tensor& target = call.tensor("target");
  const Tensor& self = check_rank(call, "self", 1, 2);
  TORCH_CHECK(target.dim() <= 1, call.name(),
              ": 0D or 1D target tensor expected, multi-target not supported");
  const SymInt batch = self.dim() == 2 ? self.sym_size(0) : 1;
  TORCH_CHECK_VALUE((self.dim() == 1 || target.dim() == 1) && target.sym_numel() == batch,
                    call.name(), ": size mismatch (got input: ", self.sym_sizes(),
                    ", target: ", target.sym_sizes(), ")");
  check_dtype(call, self.scalar_type(), kFloats);
  check_labels(call, Dtypes(c10::kLong) | c10::kByte);
  check_class_weights(call, self.sym_size(-1));
  return self.dim() == 2 ? Shape{batch} : Shape{};
}

Shape nll2d_sizes(const Call& call) {
  const Tensor& self = check_rank(call, "self", 4);
  Shape sizes = {self.sym_size(0), self.sym_size(2), self.sym_size(3)};
  check_sizes(call, "target", sizes);
  check_dtype(call, self.scalar_type(), kFloats);
  check_labels(call, c10::kLong);
  check_class_weights(call, self.sym_size(1));
  return sizes;
}

// The samples and the classes of a margin loss, whose input may leave out either dimension.
std::pair<SymInt, SymInt> margin_extents(const Call& call) {
  const Tensor& self = check_rank(call, "self", 0, 2);
  const SymInt classes = self.dim() == 0 ? 1 : self.sym_size(-1);
  TORCH_CHECK(classes > 0, call.name(),
              ": Expected non-empty vector or matrix with optional 0-dim batch size, but got: ",
              self.sym_sizes());
  check_dtype(call, self.scalar_type(), {kFullFloats, kFloats});
  check_labels(call, c10::kLong);
  return {self.dim() == 2 ? self.sym_size(0) : 1, classes};
}

Shape multi_margin_sizes(const Call& call) {
  const auto [samples, classes] = margin_extents(call);
  const Tensor& target = call.tensor("target");
  TORCH_CHECK(call.real("p") == 1 || call.real("p") == 2, call.name(),
              ": only p == 1 and p == 2 supported");
  TORCH_CHECK(target.dim() <= 1 && target.sym_numel() == samples, call.name(),
              ": inconsistent target size, expected ", samples, " but got ", target.sym_sizes());
  check_class_weights(call, classes);
  return shape_of(target);
}

Shape multilabel_margin_sizes(const Call& call) {
  const auto [samples, classes] = margin_extents(call);
  const Tensor& target = call.tensor("target");
  check_same_dtype(call, "self", {"grad_output"});
  if (call.tensor("self").dim() == 2) {
    check_sizes(call, "target", {samples, classes});
    return {samples};
  }
  TORCH_CHECK(target.dim() <= 1 && target.sym_numel() == classes, call.name(),
              ": inconsistent target size: ", target.sym_sizes(), " for ", classes, " classes");
  return {};
}

Spec class_loss(const Call& call, LossSizes sizes) {
  return reduced_loss(call, dense(sizes(call), call.tensor("self").scalar_type()));
}

// With no classes, a label is valid only if it is ignored.
void check_has_classes(const Call& call) {
  const Tensor& target = call.tensor("target");
  if (call.self().sym_size(call.self().dim() == 1 ? 0 : 1) != 0 || target.sym_numel() == 0) return;
  const auto labels = call.data().integers_in(target);
  const auto is_ignored = [&](int64_t label) { return call.size("ignore_index") == label; };
  TORCH_CHECK_INDEX(labels && std::ranges::all_of(*labels, is_ignored), call.name(),
                    ": Target is out of bounds, since the input has no classes");
}

Results nll_loss(const Call& call) {
  const bool images = call.name() == "nll_loss2d_forward";
  if (images && call.on_cuda() && reduces(call)) alert_nondeterministic(call);
  Spec loss = class_loss(call, images ? nll2d_sizes : nll_sizes);
  check_has_classes(call);
  return {std::move(loss), dense({}, call.self().scalar_type())};
}

Results multi_margin_loss(const Call& call) { return class_loss(call, multi_margin_sizes); }

Results multilabel_margin_loss(const Call& call) {
  return {class_loss(call, multilabel_margin_sizes),
          dense(call.tensor("target").sym_sizes(), call.self().scalar_type())};
}

Rule class_loss_backward(LossSizes sizes) {
  return [sizes](const Call& call) -> Results {
    const Shape loss = class_loss(call, sizes).sizes;
    const Tensor& grad = call.tensor("grad_output");
    TORCH_CHECK(grad.sym_numel() == product(loss), call.name(),
                ": expected grad_output to have size ", ShapeRef(loss), ", but got ",
                grad.sym_sizes());
    return contiguous_like(call.tensor("self"));
  };
}

Results nll_loss2d_backward(const Call& call) {
  Results checked = class_loss_backward(nll2d_sizes)(call);
  if (call.has_out()) return checked;
  Spec gradient = like(call.tensor("self"));
  for (size_t dim = 0; dim < gradient.sizes.size(); ++dim) {
    TORCH_CHECK(gradient.strides[dim] == std::get<Spec>(checked[0]).strides[dim] ||
                    gradient.sizes[dim] == 1 || product(gradient.sizes) == 0,
                call.name(), ": grad_input must be contiguous");
  }
  return gradient;
}

// A loss for each element, which is reduced afterwards.
void regression_scratch(const Call& call, Scratch& scratch) {
  if (!reduces(call)) return;
  const Spec spec = compared(call);
  const Geometry losses(c10::asIntArrayRefUnchecked(spec.sizes), spec.dtype);
  if (call.name() != "huber_loss") {
    if (compat::kLossKeepsLargeStorage) scratch.oversized_result(0, losses.bytes());
    scratch.results();
  }
  const Temporary kept = scratch.like(losses);
  scratch.results();
  cuda::sum(call, scratch, losses);
}

// The result keeps the storage of the losses that it was reduced from.
void binary_cross_entropy_scratch(const Call& call, Scratch& scratch) {
  if (!reduces(call)) return;
  const Geometry losses(call.self().sizes(), call.self().scalar_type());
  scratch.oversized_result(0, losses.bytes());
  const Temporary total = scratch.bytes(losses.item_size());
  cuda::sum(call, scratch, losses);
}

// The losses of a batch are summed afterwards.
void margin_scratch(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  const bool has_labels = call.name() == "multilabel_margin_loss_forward";
  if (!has_labels) scratch.results();
  Temporary kept = scratch.contiguous("self target weight");
  scratch.results({1});
  if (reduces(call) && self.dim() == 2) kept += scratch.bytes(self.size(0) * self.element_size());
  scratch.results();
}

const LayerRules kLossesRules = {
    {"mse_loss smooth_l1_loss", regression_loss, regression_scratch},
    {"huber_loss", huber_loss, regression_scratch},
    {"mse_loss_backward smooth_l1_loss_backward huber_loss_backward", regression_loss_backward},
    {"binary_cross_entropy", binary_cross_entropy, binary_cross_entropy_scratch},
    {"binary_cross_entropy_backward", cross_entropies},
    {"nll_loss_forward nll_loss2d_forward",
     nll_loss,
     {.indices = {"target", Indices::Into::kClasses}},
     copies("self weight target")},
    {"nll_loss_backward", class_loss_backward(nll_sizes), copies("target self weight")},
    {"nll_loss2d_backward", nll_loss2d_backward, copies("weight target")},
    {"multi_margin_loss", multi_margin_loss, margin_scratch},
    {"multi_margin_loss_backward", class_loss_backward(multi_margin_sizes),
     copies("self target weight")},
    {"multilabel_margin_loss_forward", multilabel_margin_loss, margin_scratch},
    {"multilabel_margin_loss_backward", class_loss_backward(multilabel_margin_sizes),
     copies("self target is_target")},
};

}  // namespace
}  // namespace fake_tensor::meta
