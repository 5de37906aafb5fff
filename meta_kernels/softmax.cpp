// Softmax, its logarithm and its masked form, with their backward operators.

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// Values of `mask_type`. The one between them is a padding mask.
constexpr int64_t kAttention = 0;
constexpr int64_t kFull = 2;

void check_scores(const Call& call) {
  const Tensor& input = call.self();
  if (call.has("dim")) wrap_dim(call.integer("dim"), input.dim());
  if (input.sym_numel().maybe_as_int() != 0) check_dtype(call, input.scalar_type(), kFloats);
}

Results softmax(const Call& call) {
  const Tensor& input = call.self();
  check_scores(call);
  if (!call.flag("half_to_float")) return contiguous_like(input);
  TORCH_CHECK(call.on_cuda(), "softmax with half to float conversion is not supported on CPU");
  TORCH_CHECK(input.scalar_type() == c10::kHalf, call.name(),
              ": conversion is supported for Half type only");
  return dense(input.sym_sizes(), c10::kFloat);
}

Results softmax_backward(const Call& call) {
  const Tensor& gradient = call.tensor("grad_output");
  const ScalarType dtype = gradient.scalar_type();
  const ScalarType input_dtype = call.dtype("input_dtype").value_or(dtype);
  check_scores(call);
  check_like(call, "output", "grad_output");
  const bool narrows = dtype == c10::kFloat && input_dtype == c10::kHalf;
  TORCH_CHECK(call.on_cuda() ? narrows || input_dtype == dtype : !narrows, call.name(),
              ": cannot give a gradient of ", input_dtype, " from one of ", dtype, " on ",
              call.device());
  return dense(gradient.sym_sizes(), narrows ? c10::kHalf : dtype);
}

void check_bool_mask(const Call& call) {
  TORCH_CHECK(call.tensor("mask").scalar_type() == c10::kBool, call.name(),
              ": Mask should be a boolean tensor");
}

// Scores of size (B, H, L, L) also take an attention mask (L, L) or a padding mask (B, L).
void check_mask_sizes(const Call& call) {
  const ShapeRef scores = call.self().sym_sizes();
  TORCH_CHECK(call.has("mask_type") || !call.on_cuda(), "Mask Type should be defined");
  const int64_t type = call.has("mask_type") ? call.integer("mask_type") : kFull;
  TORCH_CHECK(type >= kAttention && type <= kFull, call.name(), ": Mask Type should be 0, 1 or 2");
  if (type == kFull || scores.size() != 4 || call.tensor("mask").dim() != 2) {
    check_sizes(call, "mask", scores);
    return;
  }
  check_sizes(call, "mask", {scores[type == kAttention ? 2 : 0], scores[2]});
  TORCH_CHECK(scores[2] == scores[3], call.name(), ": a 2-D mask needs square scores, but got ",
              scores);
}

// CUDA's kernel takes rows of up to 1,024 elements and 4 KiB. Plain softmax does the others.
bool exceeds_fused_kernel(const Call& call) {
  const Tensor& input = call.self();
  if (input.dim() == 0) return false;
  const int64_t last = input.dim() - 1;
  const SymInt row = input.sym_size(last);
  return (call.has("dim") && wrap_dim(call.integer("dim"), input.dim()) != last) || row > 1024 ||
         row * input.element_size() > 4096;
}

Results masked_softmax(const Call& call) {
  const Tensor& input = call.self();
  check_scores(call);
  check_bool_mask(call);
  check_mask_sizes(call);
  if (!call.on_cuda()) return like(input);
  const Tensor& mask = call.tensor("mask");
  const bool expanded = mask.dim() != input.dim() && call.integer("mask_type") == kAttention;
  if (exceeds_fused_kernel(call) || expanded || !mask.is_contiguous()) {
    return contiguous_like(input);
  }
  TORCH_CHECK(mask.dim() == input.dim() || input.sym_size(1) % 2 == 0, call.name(),
              ": a padding mask is only supported when num_heads is even");
  return like(input);
}

Results masked_softmax_backward(const Call& call) {
  const Tensor& gradient = call.tensor("grad_output");
  check_scores(call);
  check_bool_mask(call);
  check_sizes(call, "mask", gradient.sym_sizes());
  check_same_dtype(call, "grad_output", {"output"});
  if (call.on_cuda() && !exceeds_fused_kernel(call)) return like(gradient);
  if (gradient.dim() == 0) return dense({1}, gradient.scalar_type());
  return like(gradient, std::nullopt,
              gradient.is_contiguous() ? MemoryFormat::Preserve : MemoryFormat::Contiguous);
}

// The plain softmax first multiplies the gradient by the output.
void softmax_backward_scratch(const Call& call, Scratch& scratch) {
  const Tensor& gradient = call.tensor("grad_output");
  const bool multiplies = call.name() == "_softmax_backward_data";
  Temporary kept = scratch.bytes(multiplies ? Geometry(gradient).bytes() : 0);
  const bool is_spread = std::ranges::count(gradient.strides(), 0) > 0;
  kept += scratch.contiguous(multiplies && is_spread ? call.tensor("output") : gradient);
  kept += scratch.contiguous("output");
}

const LayerRulesOf<Work::kSoftmax> kSoftmaxRules = {
    {"_softmax _log_softmax", softmax, copies("self")},
    {"_softmax_backward_data _log_softmax_backward_data", softmax_backward,
     softmax_backward_scratch},
    {"_masked_softmax", masked_softmax},
    {"_masked_softmax_backward", masked_softmax_backward},
};

}  // namespace
}  // namespace fake_tensor::meta
