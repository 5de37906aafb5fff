// CUDA's fused attention kernels: FlashAttention, the memory-efficient one, and cuDNN's.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "dispatch/values/substitute.h"

namespace fake_tensor::dispatch::substitutes {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void check_not_quantized(const Arguments& arguments) {
  TORCH_CHECK_NOT_IMPLEMENTED(arguments.tensor("query").itemsize() > 1,
                              "attention in float8 is not emulated");
}

Tensors attention_output(const Arguments& arguments) {
  check_not_quantized(arguments);
  const Tensor query = arguments.tensor("query");
  const Tensor key = arguments.tensor("key");
  auto mask = arguments["attn_bias"].toOptional<Tensor>();
  if (mask && !mask->defined()) mask.reset();
  const bool is_causal = arguments["is_causal"].toBool();
  const bool is_flash = arguments.operator_has("flash");
  if (is_causal && (is_flash || mask)) {
    const auto positions = [](const Tensor& of) {
      return at::arange(of.sym_size(2), of.options().dtype(c10::kLong));
    };
    // Flash attention's causal mask ends at the last key, where the others' starts at the first.
    const c10::SymInt shift = is_flash ? key.sym_size(2) - query.sym_size(2) : 0;
    const Tensor seen = positions(key) <= positions(query).unsqueeze(1).add(shift);
    mask = mask ? mask->where(seen, -kInfinity) : seen;
  }
  return {at::scaled_dot_product_attention(query, key, arguments.tensor("value"), mask,
                                           arguments["dropout_p"].toDouble(), is_causal && !mask,
                                           arguments["scale"].toOptional<double>(),
                                           /*enable_gqa=*/query.sym_size(1) != key.sym_size(1))};
}

// The part of a batch that is computed at once: all of it, or one sequence where lengths differ.
struct Sequence {
  // Of a tensor that is (batch, heads, positions, ...)
  Tensor queries_of(const Tensor& all) const {
    return batch_of(all).narrow(2, first_query, queries);
  }
  Tensor keys_of(const Tensor& all) const { return batch_of(all).narrow(2, first_key, keys); }
  Tensor batch_of(const Tensor& all) const {
    return number && all.size(0) > 1 ? all.narrow(0, *number, 1) : all;
  }

  std::optional<int64_t> number;
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

// Attention within one Sequence.
struct Scores {
  // The CPU's fused kernel is faster than plain products, and never holds all the scores.
  bool suits_cpu_kernel() const { return query.size(3) == value.size(3); }
  std::optional<Tensor> optional_mask() const {
    return mask.defined() ? std::optional(mask) : std::nullopt;
  }
  Tensor for_each_query_head(const Tensor& shared) const {
    return shared.repeat_interleave(query.size(1) / shared.size(1), 1);
  }
  Tensor compute() const {
    Tensor scores = query.matmul(for_each_query_head(key).mT()).mul_(scale);
    if (is_causal) scores.add_(scores.new_full({query.size(2), key.size(2)}, -kInfinity).triu_(1));
    return mask.defined() ? scores.add_(mask) : scores;
  }

  Tensor query;
  Tensor key;
  Tensor value;
  double scale;
  Tensor mask{};           // added to the scores
  bool is_causal = false;  // from the first key, besides the mask
};

// A call of any of the kernels, forward or backward, with its tensors seen as
// (batch, heads, positions, features).
class Attention {
 public:
  explicit Attention(const Arguments& arguments)
      : arguments_(arguments),
        is_flash_(arguments.operator_has("flash")),
        is_efficient_(arguments.operator_has("efficient")),
        query_starts_(arguments.tensor("cum_seq_q", "cu_seqlens_q")),
        bias_(arguments.tensor("attn_bias", "bias")) {
    TORCH_CHECK_NOT_IMPLEMENTED(!arguments.has("alibi_slopes"), "ALiBi is not emulated");
    check_not_quantized(arguments);
    TORCH_CHECK_NOT_IMPLEMENTED(!bias_.defined() || !query_starts_.defined(),
                                "a bias on packed sequences is not emulated");
    while (bias_.defined() && bias_.dim() < 4) bias_ = bias_.unsqueeze(0);
  }

  Tensors forward() const;
  Tensors backward() const;

 private:
  Tensor heads_first(const Tensor& given) const {
    if (given.dim() == 3) return given.unsqueeze(0).transpose(1, 2);
    const bool is_already = arguments_.operator_has("scaled_dot") || !(is_flash_ || is_efficient_);
    return is_already ? given : given.transpose(1, 2);
  }
  Tensor input(std::string_view name) const { return heads_first(arguments_.tensor(name)); }

  // The sequence's part of a logsumexp in the kernel's own layout, as (batch, heads, queries).
  Tensor rows_of(const Tensor& logsumexp, Sequence sequence) const {
    if (is_efficient_) sequence.first_query = 0;
    if (logsumexp.dim() == 2) return sequence.queries_of(logsumexp.unsqueeze(0));
    return sequence.queries_of(logsumexp.dim() == 4 ? logsumexp.squeeze(3) : logsumexp);
  }

  std::vector<Sequence> sequences() const;
  Tensor keys_in(std::string_view name, const Sequence& sequence) const;
  Scores scores_in(const Sequence& sequence) const;
  Tensors with_saved(const Tensor& output, const Tensor& logsumexp, int64_t seed) const;

  const Arguments& arguments_;
  bool is_flash_;
  bool is_efficient_;
  Tensor query_starts_;
  Tensor bias_;
};

// Those that have both queries and keys.
std::vector<Sequence> Attention::sequences() const {
  const Tensor query = input("query");
  const Tensor key_starts = arguments_.tensor("cum_seq_k", "cu_seqlens_k");
  const Tensor used_keys = arguments_.tensor("seqused_k", "seqlen_k");
  const bool is_packed = query_starts_.defined();
  const bool differ = is_packed || used_keys.defined() || arguments_.has("block_table");
  const int64_t count = is_packed ? query_starts_.numel() - 1 : differ ? query.size(0) : 1;
  std::vector<Sequence> all;
  for (int64_t number = 0; number < count && query.numel() > 0; ++number) {
    const auto range_in = [&](const Tensor& starts) {
      const auto first = starts[number].item<int64_t>();
      return std::pair(first, starts[number + 1].item<int64_t>() - first);
    };
    Sequence one{differ ? std::optional(number) : std::nullopt, 0, query.size(2), 0,
                 input("key").size(2)};
    if (is_packed) std::tie(one.first_query, one.queries) = range_in(query_starts_);
    if (key_starts.defined()) std::tie(one.first_key, one.keys) = range_in(key_starts);
    if (used_keys.defined()) one.keys = used_keys[number].item<int64_t>();
    if (one.queries > 0 && one.keys > 0) all.push_back(one);
  }
  return all;
}

Tensor Attention::keys_in(std::string_view name, const Sequence& sequence) const {
  const Tensor table = arguments_.tensor("block_table");
  if (!table.defined()) return sequence.keys_of(input(name));
  const Tensor pages = arguments_.tensor(name);  // (pages, positions, heads, features)
  const int64_t count = (sequence.keys + pages.size(1) - 1) / pages.size(1);
  const Tensor own = pages.index_select(0, table[*sequence.number].narrow(0, 0, count));
  return heads_first(own.flatten(0, 1).narrow(0, 0, sequence.keys));
}

Scores Attention::scores_in(const Sequence& sequence) const {
  const Tensor query = sequence.queries_of(input("query"));
  Scores scores{query, keys_in("key", sequence), keys_in("value", sequence),
                arguments_["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(3)))};
  if (bias_.defined()) scores.mask = sequence.batch_of(bias_).slice(3, 0, sequence.keys);

  // A query sees so many keys before and after the diagonal, or all if the number is negative.
  const auto option = [&](std::string_view name) {
    return arguments_[name].toOptional<int64_t>().value_or(-1);
  };
  constexpr int64_t kCausalFromBottomRight = 2;
  const int64_t mask_type = option("custom_mask_type");
  const bool is_causal = arguments_.flag("is_causal") || mask_type > 0;
  const int64_t before = is_efficient_ ? option("window_size") - 1 : option("window_size_left");
  const int64_t after = is_causal ? 0 : option("window_size_right");
  const int64_t extra_keys = sequence.keys - sequence.queries;
  TORCH_CHECK_NOT_IMPLEMENTED(
      is_flash_ || is_efficient_ || !is_causal || !sequence.number || extra_keys == 0,
      "cuDNN's causal mask on packed queries and keys of different lengths is not emulated");
  const int64_t diagonal = is_flash_ || mask_type == kCausalFromBottomRight ? extra_keys : 0;
  scores.is_causal = before < 0 && after == 0 && diagonal == 0 && !bias_.defined();
  if (scores.is_causal || (before < 0 && after < 0)) return scores;
  const Tensor hidden = query.new_full({1, 1, sequence.queries, sequence.keys}, -kInfinity);
  const auto hide = [&](const Tensor& more) {
    scores.mask = scores.mask.defined() ? scores.mask + more : more;
  };
  if (after >= 0) hide(hidden.triu(diagonal + after + 1));
  if (before >= 0) hide(hidden.tril(diagonal - before - 1));
  return scores;
}

Tensors Attention::with_saved(const Tensor& output, const Tensor& logsumexp, int64_t seed) const {
  if (arguments_.has("out")) {
    arguments_.tensor("out").copy_(output);
    return {logsumexp};
  }
  Tensors results = {output, logsumexp};
  if (!is_efficient_ && (!is_flash_ || arguments_.operator_has("scaled_dot"))) {
    results.insert(results.end(), {query_starts_, arguments_.tensor("cum_seq_k")});
  }
  // The seed and the offset, which FlashAttention keeps in the first of the two.
  for (const int64_t value : {seed, int64_t{0}}) {
    results.push_back(arguments_.blank_result(results.size()));
    results.back().view(c10::kLong).view(-1)[0].fill_(value);
  }
  return results;
}

// A query that sees no key gets zeros, and from FlashAttention an infinite logsumexp.
Tensors Attention::forward() const {
  const Tensor query = arguments_.tensor("query");
  c10::DimVector sizes(query.sizes());
  sizes.back() = arguments_.tensor("value").size(-1);
  const Tensor output = query.new_zeros(sizes);
  const Tensor logsumexp = arguments_.blank_result(arguments_.has("out") ? 0 : 1);
  const bool has_logsumexp = logsumexp.defined() && logsumexp.numel() > 0;
  if (has_logsumexp) logsumexp.fill_(kInfinity);
  const double probability = arguments_.real("dropout_p");
  const int64_t seed = probability > 0 ? SeededDropout::draw_seed() : 0;
  SeededDropout dropout(probability, seed);

  for (const Sequence& sequence : sequences()) {
    const Scores scores = scores_in(sequence);
    Tensor result;
    Tensor rows;
    if (scores.suits_cpu_kernel() && !dropout.is_active()) {
      std::tie(result, rows) = at::_scaled_dot_product_flash_attention_for_cpu(
          scores.query, scores.key, scores.value, 0, scores.is_causal, scores.optional_mask(),
          scores.scale);
    } else {
      const Tensor all = scores.compute();
      rows = all.logsumexp(3);
      const Tensor is_blind = rows == -kInfinity;
      rows.masked_fill_(is_blind, 0);
      const Tensor weights = all.softmax(3).masked_fill_(is_blind.unsqueeze(3), 0);
      if (dropout.is_active()) weights.mul_(dropout.next_mask(weights));
      result = weights.matmul(scores.for_each_query_head(scores.value));
    }
    if (is_flash_ && scores.mask.defined()) {
      rows.masked_fill_(scores.mask.amax(3) == -kInfinity, kInfinity);
    }
    sequence.queries_of(heads_first(output)).copy_(result);
    if (has_logsumexp) rows_of(logsumexp, sequence).copy_(rows);
  }
  return with_saved(output, logsumexp, seed);
}

// The weights come from the given logsumexp, which in ring attention covers other keys as well.
Tensors Attention::backward() const {
  Tensors gradients;
  for (const char* name : {"query", "key", "value"}) {
    gradients.push_back(arguments_.tensor(name).new_zeros(arguments_.tensor(name).sizes()));
  }
  const Tensor bias_gradient = arguments_.blank_result(3);
  const Tensor logsumexp_gradient = arguments_.tensor("grad_logsumexp");
  const double probability = arguments_.real("dropout_p");
  const Tensor seed = arguments_.tensor("philox_seed", "rng_state");
  SeededDropout dropout(probability,
                        probability > 0 ? seed.view(c10::kLong).view(-1)[0].item<int64_t>() : 0);
  const bool is_plain =
      !dropout.is_active() && !bias_gradient.defined() && !logsumexp_gradient.defined();

  for (const Sequence& sequence : sequences()) {
    const Scores scores = scores_in(sequence);
    const Tensor grad =
        sequence.queries_of(heads_first(arguments_.tensor("grad_out", "grad_out_"))).contiguous();
    const Tensor output = sequence.queries_of(input("out")).contiguous();
    const Tensor given_rows = rows_of(arguments_.tensor("logsumexp"), sequence);
    const Tensor rows = given_rows.masked_fill(given_rows.isinf(), 0);
    Tensor of_query;
    Tensor of_key;
    Tensor of_value;
    if (is_plain && scores.suits_cpu_kernel()) {
      std::tie(of_query, of_key, of_value) =
          at::_scaled_dot_product_flash_attention_for_cpu_backward(
              grad, scores.query, scores.key, scores.value, output, rows, 0, scores.is_causal,
              scores.optional_mask(), scores.scale);
    } else {
      const Tensor weights = scores.compute().sub_(rows.unsqueeze(3)).exp_();
      const Tensor kept = dropout.is_active() ? weights * dropout.next_mask(weights) : weights;
      Tensor of_rows = (grad * output).sum(3);
      if (logsumexp_gradient.defined()) of_rows -= rows_of(logsumexp_gradient, sequence);
      const Tensor of_scores = grad.matmul(scores.for_each_query_head(scores.value).mT())
                                   .mul_(kept)
                                   .sub_(weights * of_rows.unsqueeze(3));
      const auto for_shared_heads = [](const Tensor& each, const Tensor& shared) {
        return each.unflatten(1, {shared.size(1), -1}).sum(2);
      };
      of_query = of_scores.matmul(scores.for_each_query_head(scores.key)) * scores.scale;
      of_key = for_shared_heads(of_scores.mT().matmul(scores.query), scores.key) * scores.scale;
      of_value = for_shared_heads(kept.mT().matmul(grad), scores.value);
      if (bias_gradient.defined())
        bias_gradient.copy_(of_scores.sum_to_size(bias_gradient.sizes()));
    }
    sequence.queries_of(heads_first(gradients[0])).copy_(of_query);
    sequence.keys_of(heads_first(gradients[1])).copy_(of_key);
    sequence.keys_of(heads_first(gradients[2])).copy_(of_value);
  }
  gradients.push_back(bias_gradient);
  return gradients;
}

Tensors attention(const Arguments& arguments) { return Attention(arguments).forward(); }

constexpr Substitute kAttention[] = {
    {"_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention",
     attention, attention_output},
    {"_flash_attention_forward _efficient_attention_forward _cudnn_attention_forward "
     "_flash_attention_forward_no_dropout_inplace _cudnn_attention_forward_no_dropout_inplace",
     attention},
    {"_scaled_dot_product_flash_attention_backward _flash_attention_backward "
     "_scaled_dot_product_efficient_attention_backward _efficient_attention_backward "
     "_scaled_dot_product_cudnn_attention_backward _cudnn_attention_backward",
     [](const Arguments& arguments) { return Attention(arguments).backward(); }},
};

}  // namespace

std::span<const Substitute> for_attention() { return kAttention; }

}  // namespace fake_tensor::dispatch::substitutes
