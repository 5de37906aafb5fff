#include "meta_kernels/cuda/attention.h"

#include <ATen/Context.h>

#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

// The backward kernels want (batch, sequence, heads, features) in memory.
Temporary sequence_major(Scratch& scratch, const Tensor& tensor, const AttentionSizes& sizes) {
  return scratch.contiguous(sizes.heads_first ? Geometry(tensor).transposed(1, 2) : tensor);
}

const Tensor& grad_out(const Call& call) {
  return call.tensor(call.has("grad_out") ? "grad_out" : "grad_out_");
}

int64_t queries_in_all(const AttentionSizes& sizes) {
  return sizes.batch * sizes.heads * sizes.queries;
}

// With grouped queries, each query head first gets gradients for a key and a value of its own.
Temporary ungrouped_gradients(const Call& call, Scratch& scratch, const AttentionSizes& sizes) {
  if (sizes.heads == sizes.key_heads) return {};
  const int64_t rows = sizes.batch * sizes.heads * sizes.keys * call.tensor("key").element_size();
  return scratch.bytes({rows * sizes.features, rows * sizes.value_features});
}

bool is_deterministic() {
  const at::Context& flags = at::globalContext();
  return flags.deterministicAlgorithms() && !flags.deterministicAlgorithmsWarnOnly();
}

int64_t flash_features(const AttentionSizes& sizes) {
  return align_up(sizes.features, sizes.features <= 128 ? 32 : 64);
}

// Few queries would leave the GPU idle, so the keys are split too: into the fewest parts that fill
// the last wave of thread blocks nearly as well as any number does.
int64_t key_splits(int64_t query_blocks, int64_t key_blocks, int64_t slots) {
  if (10 * query_blocks >= 8 * slots) return 1;
  const auto fullness = [&](int64_t splits) {
    if (splits > 1 && divide_up(key_blocks, splits) == divide_up(key_blocks, splits - 1))
      return 0.F;
    const float waves = static_cast<float>(query_blocks * splits) / static_cast<float>(slots);
    return waves / std::ceil(waves);
  };
  float best = 0;
  for (int64_t splits = 1; splits <= std::min<int64_t>({128, slots, key_blocks}); ++splits) {
    best = std::max(best, fullness(splits));
  }
  int64_t splits = 1;
  while (fullness(splits) < 0.85 * best) ++splits;
  return splits;
}

// The queries and keys that a thread block of the memory-efficient backward kernel takes.
struct Tile {
  int64_t queries = 64;
  int64_t keys = 64;
};

Tile efficient_tile(const Call& call, int64_t features, bool is_half) {
  const int capability = call.capability();
  const bool has_large_shared_memory =
      capability == 80 || capability / 10 == 9 || capability / 10 == 10;
  if (capability < 80) return {is_half && features > 64 ? 128 : 64, 64};
  if (features <= 64) return {};
  if (is_half && features <= 96 && call.real("dropout_p") == 0) return {128, 64};
  if (is_half && features <= 128) return has_large_shared_memory ? Tile{128, 128} : Tile{};
  return is_half || has_large_shared_memory ? Tile{128, 64} : Tile{};
}

}  // namespace

void flash_attention(const Call& call, Scratch& scratch, const AttentionSizes& sizes) {
  scratch.results({0, 1});
  Temporary parts;
  if (call.real("dropout_p") == 0 && !call.has("cum_seq_q") && queries_in_all(sizes) > 0) {
    // In decoding, the query heads that share a key stand in for a sequence.
    const int64_t group = sizes.queries == 1 ? sizes.heads / sizes.key_heads : 1;
    const int64_t query_blocks =
        sizes.batch * (sizes.heads / group) * divide_up(sizes.queries * group, 64);
    const int64_t key_block = sizes.features <= 64 ? 256 : sizes.features <= 128 ? 128 : 64;
    const int64_t splits = key_splits(query_blocks, divide_up(sizes.keys, key_block),
                                      2 * int64_t{call.target().multiprocessors});
    const int64_t sums = splits > 1 ? splits * queries_in_all(sizes) * 4 : 0;
    Temporary log_sums = scratch.bytes(sums);
    parts = scratch.bytes(sums * flash_features(sizes));
    parts += std::move(log_sums);
  }
  scratch.results();
  if (call.real("dropout_p") > 0) scratch.bytes(16);
}

void flash_attention_backward(const Call& call, Scratch& scratch, const AttentionSizes& sizes) {
  Temporary kept = sequence_major(scratch, grad_out(call), sizes);
  kept += sequence_major(scratch, call.tensor("out"), sizes);
  scratch.results();
  const int64_t sequences = call.has("cum_seq_q") ? call.tensor("cum_seq_q").numel() - 1 : 0;
  const int64_t padded =
      sequences > 0 ? sizes.queries + 128 * sequences : align_up(sizes.queries, 128);
  const int64_t rows = sizes.batch * sizes.heads * padded * 4;
  const int64_t all_heads = std::max<int64_t>(1, std::max(sizes.batch, sequences) * sizes.heads);
  const int64_t copies =
      is_deterministic() ? divide_up(call.target().multiprocessors, all_heads) : 1;
  kept += scratch.bytes({rows, copies * rows * flash_features(sizes)});
  ungrouped_gradients(call, scratch, sizes);
}

void efficient_attention(const Call& call, Scratch& scratch, const AttentionSizes& sizes) {
  scratch.results({2, 3, 0, 1});
  const bool sums_in_memory = sizes.value_features > 128 && call.self().element_size() == 2;
  if (sums_in_memory) scratch.bytes(queries_in_all(sizes) * sizes.value_features * 4);
}

void efficient_attention_backward(const Call& call, Scratch& scratch, const AttentionSizes& sizes) {
  Temporary kept = sequence_major(scratch, grad_out(call), sizes);
  scratch.results({0, 1, 2});
  kept += ungrouped_gradients(call, scratch, sizes);
  scratch.results();
  const int64_t features = std::max(sizes.features, sizes.value_features);
  const bool is_half = call.tensor("query").element_size() == 2;
  const Tile tile = efficient_tile(call, features, is_half);

  // Each query's product of the output and its gradient. The half kernels work it out themselves.
  const int64_t row_sums = queries_in_all(sizes) * 4;
  Temporary products = scratch.bytes(is_half ? 0 : row_sums * sizes.value_features);
  Temporary unordered =
      scratch.bytes(!is_half && sizes.heads > 1 && sizes.queries > 1 ? row_sums : 0);
  Temporary deltas = scratch.bytes(row_sums);
  unordered.reset();
  products.reset();

  const int64_t all_heads = std::max<int64_t>(1, sizes.batch * sizes.heads);
  int64_t floats = divide_up(sizes.queries, tile.queries) * divide_up(sizes.features, tile.keys) *
                   (tile.queries * tile.keys + 4);
  // Gradients that do not fit in registers are summed in memory, for each split of the keys.
  const int64_t most_features = features <= 64 ? 64 : features <= 128 ? 128 : 65'536;
  if (is_half && most_features > tile.queries) {
    const int64_t splits =
        is_deterministic() ? 1 : std::min(divide_up(sizes.keys, tile.keys), 200 / all_heads);
    floats +=
        std::max<int64_t>(splits, 1) * tile.keys *
        (align_up(sizes.features, tile.queries) + align_up(sizes.value_features, tile.queries));
  }
  kept += scratch.bytes(all_heads * floats * 4);
  deltas.reset();
}

void cudnn_attention(const Call& /*call*/, Scratch& scratch, const AttentionSizes& /*sizes*/) {
  scratch.results({4, 5, 0, 1});
}

// The workspace holds the query's gradient in float, and one more number for each query.
void cudnn_attention_backward(const Call& /*call*/, Scratch& scratch, const AttentionSizes& sizes) {
  scratch.bytes(queries_in_all(sizes) * (sizes.features + 1) * 4);
}

}  // namespace fake_tensor::meta::cuda
