// A Llama-style decoder in plain torch::nn. It never reads the batch size or the sequence length
// as an integer, so both may be symbolic.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <vector>

namespace examples {

// The defaults give Llama-3 8B.
struct LlamaConfig {
  int64_t layers = 32;
  int64_t width = 4096;
  int64_t heads = 32;
  int64_t key_value_heads = 8;
  int64_t feed_forward_width = 14336;
  int64_t vocabulary = 128256;

  int64_t head_width() const { return width / heads; }
};

inline constexpr LlamaConfig kLlama405B = {
    .layers = 126, .width = 16384, .heads = 128, .feed_forward_width = 53248};

inline torch::nn::Linear projection(int64_t in, int64_t out) {
  return torch::nn::Linear(torch::nn::LinearOptions(in, out).bias(false));
}

inline torch::Tensor normalize(const torch::Tensor& x, const torch::Tensor& weight) {
  return torch::rms_norm(x, weight.sizes(), weight, /*eps=*/1e-5);
}

// Rotary position embeddings for one sequence length.
struct Rotation {
  static Rotation of(const torch::Tensor& hidden, int64_t head_width) {
    const auto options = hidden.options().dtype(torch::kFloat);
    const auto frequencies =
        torch::pow(5e5, torch::arange(0, -head_width, -2, options) / head_width);
    const auto angles = torch::arange(hidden.sym_size(1), options).unsqueeze(1) * frequencies;
    return {angles.cos().to(hidden.dtype()), angles.sin().to(hidden.dtype())};
  }

  Rotation to(torch::Device device) const { return {cos.to(device), sin.to(device)}; }

  torch::Tensor operator()(const torch::Tensor& heads) const {
    const auto halves = heads.chunk(2, -1);
    return torch::cat({halves[0] * cos - halves[1] * sin, halves[1] * cos + halves[0] * sin}, -1);
  }

  torch::Tensor cos, sin;
};

class LlamaBlockImpl : public torch::nn::Module {
 public:
  explicit LlamaBlockImpl(const LlamaConfig& config) : head_width_(config.head_width()) {
    const int64_t key_value_width = config.key_value_heads * head_width_;
    attention_norm_ = register_parameter("attention_norm", torch::ones(config.width));
    query_ = register_module("query", projection(config.width, config.width));
    key_ = register_module("key", projection(config.width, key_value_width));
    value_ = register_module("value", projection(config.width, key_value_width));
    output_ = register_module("output", projection(config.width, config.width));
    feed_forward_norm_ = register_parameter("feed_forward_norm", torch::ones(config.width));
    gate_ = register_module("gate", projection(config.width, config.feed_forward_width));
    up_ = register_module("up", projection(config.width, config.feed_forward_width));
    down_ = register_module("down", projection(config.feed_forward_width, config.width));
  }

  torch::Device device() const { return attention_norm_.device(); }

  torch::Tensor forward(const torch::Tensor& input, const Rotation& rotate) {
    const auto x = input + attend(normalize(input, attention_norm_), rotate);
    return x + feed_forward(normalize(x, feed_forward_norm_));
  }

 private:
  // From (batch, sequence, heads * head_width) to (batch, heads, sequence, head_width).
  torch::Tensor split_heads(const torch::Tensor& x) const {
    return x.view_symint({x.sym_size(0), x.sym_size(1), x.sym_size(2) / head_width_, head_width_})
        .transpose(1, 2);
  }

  torch::Tensor attend(const torch::Tensor& x, const Rotation& rotate) {
    const auto heads = torch::scaled_dot_product_attention(
        rotate(split_heads(query_(x))), rotate(split_heads(key_(x))), split_heads(value_(x)),
        /*attn_mask=*/{}, /*dropout_p=*/0.0, /*is_causal=*/true, /*scale=*/{}, /*enable_gqa=*/true);
    return output_(heads.transpose(1, 2).reshape_symint(x.sym_sizes()));
  }

  torch::Tensor feed_forward(const torch::Tensor& x) {
    return down_(torch::silu(gate_(x)) * up_(x));
  }

  int64_t head_width_;
  torch::Tensor attention_norm_, feed_forward_norm_;
  torch::nn::Linear query_{nullptr}, key_{nullptr}, value_{nullptr}, output_{nullptr};
  torch::nn::Linear gate_{nullptr}, up_{nullptr}, down_{nullptr};
};
TORCH_MODULE(LlamaBlock);

class LlamaImpl : public torch::nn::Module {
 public:
  explicit LlamaImpl(const LlamaConfig& config = {}) : head_width_(config.head_width()) {
    embedding_ =
        register_module("embedding", torch::nn::Embedding(config.vocabulary, config.width));
    auto list = register_module("blocks", torch::nn::ModuleList());
    for (int64_t i = 0; i < config.layers; ++i) list->push_back(blocks_.emplace_back(config));
    norm_ = register_parameter("norm", torch::ones(config.width));
    head_ = register_module("head", projection(config.width, config.vocabulary));
  }

  // Gives each device an equal run of blocks. The first gets the embedding, the last the head.
  void spread_over(const std::vector<torch::Device>& devices) {
    TORCH_CHECK_VALUE(!devices.empty(), "spread_over needs at least one device");
    to(devices.back());
    embedding_->to(devices.front());
    for (size_t i = 0; i < blocks_.size(); ++i) {
      blocks_[i]->to(devices[i * devices.size() / blocks_.size()]);
    }
  }

  // From tokens of shape (batch, sequence) to logits of shape (batch, sequence, vocabulary).
  torch::Tensor forward(const torch::Tensor& tokens) {
    auto x = embedding_(tokens);
    auto rotation = Rotation::of(x, head_width_);
    for (auto& block : blocks_) {
      if (block->device() != x.device()) {
        x = x.to(block->device());
        rotation = rotation.to(block->device());
      }
      x = block(x, rotation);
    }
    if (norm_.device() != x.device()) x = x.to(norm_.device());
    return head_(normalize(x, norm_));
  }

 private:
  int64_t head_width_;
  torch::nn::Embedding embedding_{nullptr};
  std::vector<LlamaBlock> blocks_;
  torch::Tensor norm_;
  torch::nn::Linear head_{nullptr};
};
TORCH_MODULE(Llama);

}  // namespace examples
