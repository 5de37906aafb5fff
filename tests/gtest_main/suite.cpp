// Tests as they would be written for a machine with three GPUs.
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>
#include <torch/cuda.h>

#include <thread>

namespace {

TEST(GpuSuite, SeesTheGpus) { EXPECT_EQ(torch::cuda::device_count(), 3); }

TEST(GpuSuite, ComputesGradients) {
  const at::Tensor x = at::arange(4, at::device(at::kCUDA).dtype(at::kFloat)).requires_grad_();
  x.square().sum().backward();
  EXPECT_TRUE(x.grad().cpu().equal(at::arange(4, at::kFloat).mul(2)));
}

TEST(GpuSuite, CannotMixDevices) {
  EXPECT_THROW(at::ones({2}, at::kCUDA).add(at::ones({2})), c10::Error);
}

TEST(GpuSuite, AThreadHasTheGpusToo) {
  float sum = 0;
  std::thread([&] { sum = at::ones({5}, at::Device("cuda:2")).sum().item<float>(); }).join();
  EXPECT_EQ(sum, 5);
}

}  // namespace
