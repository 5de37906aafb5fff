#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/function.h>
#include <torch/nn/modules/rnn.h>

#include "fake_tensor/fake_tensor.h"

namespace {

TEST(DeviceStubs, AttentionTakesTheFlashKernel) {
  const fake_tensor::FakeTensorMode mode;
  const at::Tensor x =
      at::empty({2, 4, 16, 64}, at::device(at::kCUDA).dtype(at::kHalf)).requires_grad_();
  EXPECT_EQ(at::scaled_dot_product_attention(x, x, x).grad_fn()->name(),
            "ScaledDotProductFlashAttentionBackward0");
}

TEST(DeviceStubs, LstmMovesToCudaAndRunsOnCudnn) {
  torch::nn::LSTM lstm(torch::nn::LSTMOptions(6, 5).num_layers(2));
  const fake_tensor::FakeTensorMode mode;
  lstm->to(at::kCUDA);
  const at::Tensor out = std::get<0>(lstm(at::empty({7, 3, 6}, at::kCUDA)));
  EXPECT_EQ(out.grad_fn()->name(), "CudnnRnnBackward0");
  out.sum().backward();
  EXPECT_TRUE(lstm->parameters().front().grad().is_cuda());
}

}  // namespace
