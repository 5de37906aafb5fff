// The fused layers that nn.MultiheadAttention and nn.TransformerEncoderLayer use for inference.
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

void check_heads(const Call& call, const SymInt& features, int64_t heads) {
  TORCH_CHECK(heads > 0 && features % heads == 0, call.name(), ": embed_dim ", features,
              " must divide evenly by num_heads ", heads);
}

Results split_qkv(const Call& call) {
  const ShapeRef sizes = check_rank(call, "qkv", 3).sym_sizes();
  const int64_t heads = call.integer("num_heads");
  TORCH_CHECK(sizes[2] % 3 == 0, call.name(), ": qkv of size ", sizes, " has no three equal parts");
  check_heads(call, sizes[2] / 3, heads);
  check_sizes(call, "qkv_bias", {sizes[2]});
  check_same_dtype(call, "qkv", {"qkv_bias"});
  check_dtype(call, call.self().scalar_type(), kFloats);
  const Spec part =
      dense({sizes[0], heads, sizes[1], sizes[2] / 3 / heads}, call.self().scalar_type());
  return {part, part, part};
}

// Checks a linear layer, and gives the number of features that it produces.
SymInt check_linear(const Call& call, const char* weight, const char* bias,
                    const SymInt& features) {
  SymInt outputs = check_rank(call, weight, 2).sym_size(0);
  check_sizes(call, weight, {outputs, features});
  if (call.has(bias)) check_sizes(call, bias, {outputs});
  check_same_dtype(call, 0, {weight, bias});
  return outputs;
}

// A mask covers pairs of positions, the positions of each sequence, or every score.
void check_encoder_mask(const Call& call, int64_t heads) {
  if (!call.has("mask")) return;
  const ShapeRef mask = call.tensor("mask").sym_sizes();
  const ShapeRef input = call.self().sym_sizes();
  const Shape scores = {input[0], heads, input[1], input[1]};
  TORCH_CHECK(mask == input.slice(0, 2) || broadcast(mask, scores) == scores, call.name(),
              ": mask of size ", mask, " does not fit attention scores of size ", ShapeRef(scores));
}

// The output of the attention block, whose input is the first argument.
Spec attended(const Call& call, const char* input, int64_t heads) {
  const ShapeRef sizes = check_rank(call, input, 3).sym_sizes();
  const SymInt features = call.size("embed_dim");
  check_sizes(call, input, {sizes[0], sizes[1], features});
  check_dtype(call, call.self().scalar_type(), kFloats);
  check_heads(call, features, heads);
  check_sizes(call, "qkv_bias", {3 * features});
  check_linear(call, "qkv_weight", "qkv_bias", features);
  check_encoder_mask(call, heads);
  return dense({sizes[0], sizes[1], check_linear(call, "proj_weight", "proj_bias", features)},
               call.self().scalar_type());
}

Results multi_head_attention(const Call& call) {
  const Tensor& query = call.self();
  const int64_t heads = call.integer("num_head");
  Spec output = attended(call, "query", heads);
  for (const char* name : {"key", "value"}) check_sizes(call, name, query.sym_sizes());
  check_same_dtype(call, "query", {"key", "value"});
  if (query.sym_numel() == 0) return {like(query), Absent{}};
  Shape weights = {query.sym_size(0), query.sym_size(1), query.sym_size(1)};
  if (!call.flag("average_attn_weights")) weights.insert(weights.begin() + 1, heads);
  return {std::move(output), when(call.flag("need_weights"), dense(weights, query.scalar_type()))};
}

Results encoder_layer(const Call& call) {
  const Tensor& src = call.self();
  if (src.sym_numel() == 0) return like(src);
  Spec output = attended(call, "src", call.integer("num_heads"));
  check_sizes(call, "src", output.sizes);
  const SymInt features = src.sym_size(2);
  for (const char* name :
       {"norm_weight_1", "norm_bias_1", "norm_weight_2", "norm_bias_2", "ffn_bias_2"}) {
    check_sizes(call, name, {features});
  }
  const SymInt hidden = check_linear(call, "ffn_weight_1", "ffn_bias_1", features);
  check_linear(call, "ffn_weight_2", "ffn_bias_2", hidden);
  return output;
}

// nn.TransformerEncoder asks this before it packs a padded batch into a nested tensor. Saying no
// keeps it on dense tensors, with the same sizes and the same values outside the padding.
Results can_pack_padded_batch(const Call& /*call*/) { return {c10::Scalar(false)}; }

// The attention block, up to its output, which `allocate_output` places. Gives the scores if kept.
Temporary attention_block(const Call& call, Scratch& scratch, int64_t heads,
                          c10::function_ref<void()> allocate_output) {
  const Geometry input = call.self();
  const int64_t rows = input.sizes[0] * heads * input.sizes[1];
  const bool is_fused = !call.has("mask") && !call.flag("need_weights") &&
                        input.sizes[2] / heads % 8 == 0 && input.dtype != c10::kDouble;
  Temporary projected = scratch.bytes(3 * input.bytes());
  Temporary scores;
  Temporary context;
  if (is_fused) {
    scratch.blas_lt_workspace();
    const Temporary seeds_and_sums = scratch.bytes({8, 8, input.item_size() == 2 ? 4 * rows : 0});
    context = scratch.like(input);
  } else {
    scratch.blas_workspace();
    projected = scratch.bytes(3 * input.bytes());  // split into heads
    const int64_t score_bytes = rows * input.sizes[1] * input.item_size();
    scores = scratch.bytes(score_bytes);
    scratch.blas_workspace();
    if (call.has("mask")) scores = scratch.bytes(score_bytes);
    scratch.blas_workspace();
    if (!call.flag("need_weights")) scores.reset();
    context = scratch.bytes(heads > 1 ? input.bytes() : 0);
  }
  allocate_output();
  scratch.blas_lt_workspace();
  return scores;
}

void multi_head_attention_scratch(const Call& call, Scratch& scratch) {
  if (call.self().numel() == 0) return;
  Temporary scores =
      attention_block(call, scratch, call.integer("num_head"), [&] { scratch.results({0}); });
  if (!call.flag("average_attn_weights")) scores.reset();  // they are the result
  scratch.results();
}

void encoder_layer_scratch(const Call& call, Scratch& scratch) {
  const Geometry src = call.self();
  if (src.numel() == 0) return;
  const int64_t tokens = src.sizes[0] * src.sizes[1];
  const bool norm_first = call.flag("norm_first");
  const auto normalized = [&] {
    Temporary result = scratch.like(src);
    scratch.bytes({4 * tokens, 4 * tokens});
    return result;
  };
  Temporary x = norm_first ? normalized() : Temporary();
  Temporary attended;
  attention_block(call, scratch, call.integer("num_heads"), [&] { attended = scratch.like(src); });
  x = normalized();
  if (!norm_first) attended.reset();
  Temporary hidden = scratch.bytes(tokens * call.tensor("ffn_weight_1").size(0) * src.item_size());
  scratch.blas_lt_workspace();
  if (norm_first) scratch.results();
  const Temporary fed_forward = scratch.bytes(norm_first ? 0 : src.bytes());
  scratch.blas_lt_workspace();
  hidden.reset();
  scratch.results();
  if (!norm_first) scratch.bytes({4 * tokens, 4 * tokens});
}

const LayerRules kTransformerRules = {
    {"_nested_tensor_from_mask_left_aligned", can_pack_padded_batch},
    {"_transform_bias_rescale_qkv", split_qkv},
    {"_native_multi_head_attention", multi_head_attention, multi_head_attention_scratch},
    {"_transformer_encoder_layer_fwd", encoder_layer, encoder_layer_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
