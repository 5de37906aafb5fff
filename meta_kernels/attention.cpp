// The fused attention kernels, with the tensors that they save for backward.
#include "meta_kernels/cuda/attention.h"

#include <ATen/OpMathType.h>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// The order of dimensions in an operator's arguments, before the features.
enum class Order : uint8_t { kHeadsFirst, kSequenceFirst, kPacked };

// Packed inputs are (tokens, heads, features), with `cum_seq_q` marking where sequences start.
Order order_of(const Call& call) {
  if (call.name().starts_with("_scaled_dot_product")) return Order::kHeadsFirst;
  if (call.has("cum_seq_q")) return Order::kPacked;
  return call.name().starts_with("_cudnn") ? Order::kHeadsFirst : Order::kSequenceFirst;
}

struct Attention {
  SymInt batch;
  SymInt heads;
  SymInt queries;
  SymInt keys;
  Shape output;
};

void check_keys(const Call& call, int64_t heads_dim, int64_t sequence_dim) {
  const Tensor& query = call.tensor("query");
  const Tensor& key = call.tensor("key");
  const Tensor& value = call.tensor("value");
  const auto divides_heads = [&](const Tensor& other) {
    const SymInt heads = other.sym_size(heads_dim);
    return heads > 0 && query.sym_size(heads_dim) % heads == 0;
  };
  const bool batched = query.dim() == 4;
  TORCH_CHECK((!batched ||
               (key.sym_size(0) == query.sym_size(0) && value.sym_size(0) == query.sym_size(0))) &&
                  divides_heads(key) && divides_heads(value) &&
                  key.sym_size(sequence_dim) == value.sym_size(sequence_dim) &&
                  key.sym_size(-1) == query.sym_size(-1),
              call.name(), ": query ", query.sym_sizes(), ", key ", key.sym_sizes(), " and value ",
              value.sym_sizes(), " do not have matching sizes");
}

Attention attention_in(const Call& call, Support dtypes) {
  const Order order = order_of(call);
  const int64_t rank = order == Order::kPacked ? 3 : 4;
  const Tensor& query = check_rank(call, "query", rank);
  // With a block table, keys and values are pages of a cache.
  for (const char* name : {"key", "value"})
    check_rank(call, name, call.has("block_table") ? 4 : rank);
  check_same_dtype(call, "query", {"key", "value"});
  check_dtype(call, query.scalar_type(), dtypes);
  for (const char* name : {"query", "key", "value"}) {
    const Tensor& input = call.tensor(name);
    TORCH_CHECK(!call.on_cuda() || input.sym_size(-1) <= 1 || input.sym_stride(-1) == 1,
                call.name(), ": the last dimension of ", name, " must be contiguous");
  }
  const int64_t heads_dim = order == Order::kHeadsFirst ? -3 : -2;
  const int64_t sequence_dim = order == Order::kHeadsFirst ? -2 : -3;
  if (!call.has("block_table")) check_keys(call, heads_dim, sequence_dim);
  Shape output = shape_of(query);
  output.back() = call.tensor("value").sym_size(-1);
  return {rank == 4 ? query.sym_size(0) : 1, query.sym_size(heads_dim),
          query.sym_size(sequence_dim), call.tensor("key").sym_size(sequence_dim), output};
}

void check_mask(const Call& call, const char* argument, const Attention& attention) {
  if (!call.has(argument)) return;
  const Shape scores = {attention.batch, attention.heads, attention.queries, attention.keys};
  const ShapeRef mask = call.tensor(argument).sym_sizes();
  TORCH_CHECK(broadcast(mask, scores) == scores, call.name(), ": ", argument, " of size ", mask,
              " does not broadcast to ", ShapeRef(scores));
}

// Dense, with the dimensions in the order that the query's have in memory.
Spec laid_out_as_query(const Call& call, ShapeRef sizes, ScalarType dtype) {
  const Tensor& query = call.tensor("query");
  if (query.sym_sizes() == sizes) return like(query, dtype);
  const ShapeRef strides = query.sym_strides();
  c10::DimVector order = row_major_order(sizes.size());
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return strides[a] != 0 && (strides[b] == 0 || strides[a] < strides[b]);
  });
  std::ranges::reverse(order);
  return permuted(sizes, dtype, order);
}

// As (batch, sequence, heads, features) in memory, whichever order the operator shows.
Spec sequence_major(const Call& call, ShapeRef sizes) {
  const ScalarType dtype = call.tensor("query").scalar_type();
  return order_of(call) == Order::kHeadsFirst ? permuted(sizes, dtype, {0, 2, 1, 3})
                                              : dense(sizes, dtype);
}

enum class Gradients : bool { kLikeInputs, kSequenceMajor };

Results gradients(const Call& call, const Attention& attention, Gradients layout) {
  check_sizes(call, call.has("grad_out") ? "grad_out" : "grad_out_", attention.output);
  const auto of = [&](const Tensor& input) {
    return layout == Gradients::kLikeInputs ? like(input) : sequence_major(call, input.sym_sizes());
  };
  return {of(call.tensor("query")), of(call.tensor("key")), of(call.tensor("value"))};
}

// The CPU's kernel.

Attention cpu_attention_in(const Call& call) {
  Attention attention = attention_in(call, {kFloats, {}});
  check_sizes(call, "query", attention.output);
  TORCH_CHECK(call.real("dropout_p") == 0, call.name(), ": Currently do not support dropout > 0");
  if (const Tensor& mask = call.tensor("attn_mask"); mask.defined()) {
    TORCH_CHECK(mask.dim() == 2 || mask.dim() == 4, call.name(), ": attn_mask must be 2D or 4D");
    if (mask.scalar_type() != c10::kFloat) check_same_dtype(call, "query", {"attn_mask"});
    check_mask(call, "attn_mask", attention);
  }
  return attention;
}

Results cpu_flash(const Call& call) {
  const Attention attention = cpu_attention_in(call);
  return {like(call.self()), permuted({attention.batch, attention.heads, attention.queries},
                                      at::toOpMathType(call.self().scalar_type()), {0, 2, 1})};
}

Results cpu_flash_backward(const Call& call) {
  return gradients(call, cpu_attention_in(call), Gradients::kSequenceMajor);
}

// FlashAttention and cuDNN.

Attention half_attention_in(const Call& call) {
  TORCH_CHECK(call.capability() >= 80, call.name(), " only supports Ampere GPUs or newer");
  const bool quantized = call.overload() == "quantized";
  Attention attention =
      attention_in(call, {{}, quantized ? kHalves | c10::kFloat8_e4m3fn : kHalves});
  for (const char* name : {"query", "value"}) {
    const SymInt features = call.tensor(name).sym_size(-1);
    TORCH_CHECK(features % 8 == 0 && features <= 256, call.name(),
                ": the head size must be a multiple of 8 and at most 256, but got ", features);
  }
  check_mask(call, "attn_bias", attention);
  return attention;
}

Spec log_sum_exp(const Call& call, const Attention& attention) {
  if (order_of(call) == Order::kPacked) {
    return dense({attention.heads, attention.queries}, c10::kFloat);
  }
  Shape sizes = {attention.batch, attention.heads, attention.queries};
  if (call.name().find("cudnn") != std::string::npos) sizes.emplace_back(1);
  return dense(sizes, c10::kFloat);
}

Spec debug_mask(const Call& call, const Attention& attention, ScalarType dtype) {
  constexpr int64_t kBlock = 128;
  if (!call.flag("return_debug_mask")) return dense({0}, dtype);
  const bool packed = order_of(call) == Order::kPacked;
  return dense({packed ? call.tensor("cum_seq_q").sym_numel() - 1 : attention.batch,
                attention.heads, round_up(packed ? call.size("max_q") : attention.queries, kBlock),
                round_up(packed ? call.size("max_k") : attention.keys, kBlock)},
               dtype);
}

// cum_seq_q, cum_seq_k, max_q and max_k, as backward takes them.
void append_sequences(Results& results, const Call& call, const Attention& attention) {
  const bool packed = order_of(call) == Order::kPacked;
  for (const char* name : {"cum_seq_q", "cum_seq_k"}) {
    results.push_back(call.has(name) ? Result(like(call.tensor(name))) : Result(Absent{}));
  }
  results.emplace_back(c10::Scalar(packed ? call.size("max_q") : attention.queries));
  results.emplace_back(c10::Scalar(packed ? call.size("max_k") : attention.keys));
}

Results flash(const Call& call) {
  const Attention attention = half_attention_in(call);
  const ScalarType input = call.self().scalar_type();
  const ScalarType dtype = kHalves.contains(input) ? input : c10::kBFloat16;
  Results results = {laid_out_as_query(call, attention.output, dtype),
                     log_sum_exp(call, attention)};
  if (order_of(call) == Order::kHeadsFirst) append_sequences(results, call, attention);
  results.append(
      {dense({2}, c10::kUInt64), dense({}, c10::kUInt64), debug_mask(call, attention, dtype)});
  return results;
}

Results cudnn(const Call& call) {
  const Attention attention = half_attention_in(call);
  Results results = {laid_out_as_query(call, attention.output, call.self().scalar_type()),
                     when(call.flag("compute_log_sumexp"), log_sum_exp(call, attention))};
  append_sequences(results, call, attention);
  results.append({dense({}, c10::kLong), dense({}, c10::kLong), Absent{}});
  return results;
}

Results attend_in_place(const Call& call) {
  const Attention attention = half_attention_in(call);
  check_sizes(call, "out", attention.output);
  check_same_dtype(call, "query", {"out"});
  return log_sum_exp(call, attention);
}

Results half_backward(const Call& call) {
  return gradients(call, half_attention_in(call), Gradients::kLikeInputs);
}

// The memory-efficient kernel.

const char* bias_argument(const Call& call) { return call.has("bias") ? "bias" : "attn_bias"; }

Attention efficient_attention_in(const Call& call) {
  const Dtypes halves = call.capability() >= 80 ? kHalves : c10::kHalf;
  Attention attention = attention_in(call, {{}, halves | c10::kFloat});
  const char* bias = bias_argument(call);
  TORCH_CHECK(!call.has(bias) || call.tensor(bias).dtype() == call.tensor("query").dtype(),
              call.name(), ": invalid dtype for bias - should match query's dtype");
  if (call.has("cu_seqlens_q")) {
    attention.batch = call.tensor("cu_seqlens_q").sym_numel() - 1;
    attention.queries = call.size("max_seqlen_q");
    if (call.has("max_seqlen_k")) attention.keys = call.size("max_seqlen_k");
  } else {
    check_mask(call, bias, attention);
  }
  return attention;
}

Results efficient(const Call& call) {
  constexpr int64_t kRowBlock = 32;
  const Attention attention = efficient_attention_in(call);
  const SymInt rows = call.flag("compute_log_sumexp") ? round_up(attention.queries, kRowBlock) : 0;
  // Outside a CUDA graph, the seed and offset of dropout stay on the host.
  const Spec philox =
      dense({}, c10::kLong).on(call.real("dropout_p") > 0 ? c10::kCPU : call.device());
  Results results = {sequence_major(call, attention.output),
                     dense({attention.batch, attention.heads, rows}, c10::kFloat), philox, philox};
  if (order_of(call) == Order::kSequenceFirst) {
    results.append({c10::Scalar(attention.queries), c10::Scalar(attention.keys)});
  }
  return results;
}

Results efficient_backward(const Call& call) {
  constexpr int64_t kColumnBlock = 16;
  TORCH_CHECK_NOT_IMPLEMENTED(!call.flag("shared_storage_dqdkdv"), call.name(),
                              ": fake gradients cannot share storage. Leave "
                              "shared_storage_dqdkdv at False.");
  Results results = gradients(call, efficient_attention_in(call), Gradients::kSequenceMajor);
  const Tensor& bias = call.tensor(bias_argument(call));
  const bool wanted = call.has("grad_input_mask") ? call.flags("grad_input_mask").at(3)
                                                  : call.flag("bias_requires_grad");
  results.emplace_back(Absent{});
  if (wanted && bias.defined() && bias.dim() > 0) {
    results.back() = with_padded_rows(bias.sym_sizes(), bias.scalar_type(), kColumnBlock);
  }
  return results;
}

template <auto kScratch>
void with_sizes(const Call& call, Scratch& scratch) {
  const Order order = order_of(call);
  const int64_t heads = order == Order::kHeadsFirst ? -3 : -2;
  const int64_t sequence = order == Order::kHeadsFirst ? -2 : -3;
  const Tensor& query = call.tensor("query");
  const Tensor& key = call.tensor("key");
  kScratch(call, scratch,
           {order == Order::kPacked ? 1 : query.size(0), query.size(heads), key.size(heads),
            query.size(sequence), key.size(sequence), query.size(-1), call.tensor("value").size(-1),
            order == Order::kHeadsFirst});
}

constexpr Traits kSeedsOnCpu{.on_cpu = "philox_seed philox_offset"};

const LayerRulesOf<Work::kAttention> kAttentionRules = {
    {"_scaled_dot_product_flash_attention_for_cpu", cpu_flash},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", cpu_flash_backward},
    {"_scaled_dot_product_flash_attention", flash, with_sizes<cuda::flash_attention>},
    {"_flash_attention_forward", flash, with_sizes<cuda::flash_attention>},
    {"_scaled_dot_product_cudnn_attention", cudnn, with_sizes<cuda::cudnn_attention>},
    {"_cudnn_attention_forward", cudnn, with_sizes<cuda::cudnn_attention>},
    {"_flash_attention_forward_no_dropout_inplace _cudnn_attention_forward_no_dropout_inplace",
     attend_in_place},
    {"_scaled_dot_product_flash_attention_backward _flash_attention_backward",
     half_backward,
     {.on_cpu = "philox_seed philox_offset rng_state unused"},
     with_sizes<cuda::flash_attention_backward>},
    {"_scaled_dot_product_cudnn_attention_backward _cudnn_attention_backward", half_backward,
     kSeedsOnCpu, with_sizes<cuda::cudnn_attention_backward>},
    {"_scaled_dot_product_efficient_attention", efficient, with_sizes<cuda::efficient_attention>},
    {"_efficient_attention_forward", efficient, with_sizes<cuda::efficient_attention>},
    {"_scaled_dot_product_efficient_attention_backward _efficient_attention_backward",
     efficient_backward, kSeedsOnCpu, with_sizes<cuda::efficient_attention_backward>},
};

}  // namespace
}  // namespace fake_tensor::meta
