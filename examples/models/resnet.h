// ResNet with bottleneck blocks, in plain torch::nn. Parameters have torchvision's names.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <string>
#include <vector>

namespace examples {

// The defaults give ResNet-50.
struct ResNetConfig {
  std::vector<int> blocks_per_stage = {3, 4, 6, 3};
  int64_t width = 64;
  int64_t classes = 1000;
};

inline torch::nn::Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  return torch::nn::Conv2d(
      torch::nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}

class BottleneckImpl : public torch::nn::Module {
 public:
  static constexpr int64_t kExpansion = 4;

  BottleneckImpl(int64_t in, int64_t width, int64_t stride) {
    using torch::nn::BatchNorm2d;
    const int64_t out = width * kExpansion;
    conv1_ = register_module("conv1", convolution(in, width, 1));
    bn1_ = register_module("bn1", BatchNorm2d(width));
    conv2_ = register_module("conv2", convolution(width, width, 3, stride));
    bn2_ = register_module("bn2", BatchNorm2d(width));
    conv3_ = register_module("conv3", convolution(width, out, 1));
    bn3_ = register_module("bn3", BatchNorm2d(out));
    if (stride != 1 || in != out) {
      downsample_ = register_module(
          "downsample", torch::nn::Sequential(convolution(in, out, 1, stride), BatchNorm2d(out)));
    }
  }

  torch::Tensor forward(const torch::Tensor& input) {
    auto x = bn1_(conv1_(input)).relu_();
    x = bn2_(conv2_(x)).relu_();
    x = bn3_(conv3_(x));
    return x.add_(downsample_ ? downsample_->forward(input) : input).relu_();
  }

 private:
  torch::nn::Conv2d conv1_{nullptr}, conv2_{nullptr}, conv3_{nullptr};
  torch::nn::BatchNorm2d bn1_{nullptr}, bn2_{nullptr}, bn3_{nullptr};
  torch::nn::Sequential downsample_{nullptr};
};
TORCH_MODULE(Bottleneck);

class ResNetImpl : public torch::nn::Module {
 public:
  explicit ResNetImpl(const ResNetConfig& config = {}) {
    conv1_ = register_module("conv1", convolution(3, config.width, 7, 2));
    bn1_ = register_module("bn1", torch::nn::BatchNorm2d(config.width));
    int64_t channels = config.width;
    for (size_t i = 0; i < config.blocks_per_stage.size(); ++i) {
      const int64_t width = config.width << i;
      torch::nn::Sequential stage;
      for (int block = 0; block < config.blocks_per_stage[i]; ++block) {
        stage->push_back(Bottleneck(channels, width, i > 0 && block == 0 ? 2 : 1));
        channels = width * BottleneckImpl::kExpansion;
      }
      stages_.push_back(register_module("layer" + std::to_string(i + 1), stage));
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, config.classes));
  }

  // From images of shape (batch, 3, height, width) to logits of shape (batch, classes).
  torch::Tensor forward(const torch::Tensor& images) {
    auto x = bn1_(conv1_(images)).relu_();
    x = torch::max_pool2d(x, /*kernel_size=*/{3, 3}, /*stride=*/{2, 2}, /*padding=*/{1, 1});
    for (auto& stage : stages_) x = stage->forward(x);
    return fc_(x.mean({2, 3}));
  }

 private:
  torch::nn::Conv2d conv1_{nullptr};
  torch::nn::BatchNorm2d bn1_{nullptr};
  std::vector<torch::nn::Sequential> stages_;
  torch::nn::Linear fc_{nullptr};
};
TORCH_MODULE(ResNet);

}  // namespace examples
