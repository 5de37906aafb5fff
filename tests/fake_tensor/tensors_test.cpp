#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

namespace fake_tensor {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

torch::nn::Sequential make_model() {
  return torch::nn::Sequential(torch::nn::Linear(torch::nn::LinearOptions(4, 4).bias(false)),
                               torch::nn::BatchNorm1d(4));
}

TEST(DeviceOf, FollowsTheTensorsOfAllSubmodules) {
  EXPECT_EQ(device_of(torch::nn::ReLU()), std::nullopt);
  auto model = make_model();
  const FakeTensorMode mode;
  model->to(torch::kCUDA);
  EXPECT_EQ(device_of(*model), torch::Device("cuda:0"));
  model[1]->to(torch::Device("cuda:1"));
  EXPECT_THAT(devices_of(model.ptr()),
              ElementsAre(torch::Device("cuda:0"), torch::Device("cuda:1")));
  EXPECT_THAT(
      [&] { device_of(model); },
      ThrowsMessage<c10::Error>(HasSubstr("'0.weight' is on cuda:0 but '1.weight' is on cuda:1")));
}

TEST(Restore, PutsBackWeightsBuffersAndGradients) {
  auto model = make_model();
  model->forward(torch::randn({3, 4})).square().sum().backward();
  const auto weight = model->parameters()[0];
  const void* address = weight.data_ptr();
  const auto gradient = weight.grad().clone();
  const auto mean = model->buffers()[0].clone();
  {
    const FakeTensorMode mode;
    model->to(torch::kCUDA);
    model->to(torch::kDouble);
    model->zero_grad();
    model->forward(torch::randn({3, 4}, weight.options().requires_grad(false))).sum().backward();
    torch::optim::SGD(model->parameters(), 1).step();
  }
  restore(model);
  EXPECT_EQ(weight.data_ptr(), address);
  EXPECT_TRUE(weight.grad().equal(gradient));
  EXPECT_TRUE(model->buffers()[0].equal(mean));
  EXPECT_EQ(model->buffers()[2].scalar_type(), torch::kLong);
}

TEST(Materialize, GivesWhatTheSameStepsGiveForReal) {
  auto model = make_model();
  const auto weight = model->parameters()[0];
  const auto expected = weight.detach().to(torch::kHalf);
  {
    const FakeTensorMode mode;
    model->to(torch::kCUDA, torch::kHalf);
  }
  EXPECT_TRUE(materialize(weight.t()).equal(expected.t()));
  EXPECT_TRUE(weight.cpu().equal(expected));
  materialize(model);
  EXPECT_FALSE(is_fake(weight));
  EXPECT_TRUE(weight.equal(expected));
}

TEST(Materialize, NamesTheParameterAndTheOperatorThatLostIt) {
  auto model = make_model();
  const FakeTensorMode mode;
  model->to(torch::kCUDA);
  model->parameters()[1].detach().normal_();
  EXPECT_THAT(
      [&] { materialize(model); },
      ThrowsMessage<UnknownValueError>(AllOf(HasSubstr("'1.weight'"), HasSubstr("aten::normal_"))));
  EXPECT_TRUE(is_fake(model->parameters()[0]));
}

TEST(Materialize, ASliceOfALargeDrawOnCudaHasTheBitsOfTheCpu) {
  torch::manual_seed(3);
  torch::randn({5000, 4000});
  const at::Tensor expected = torch::rand({300, 300})[7];

  torch::manual_seed(3);
  const FakeTensorMode mode({.known_value_limit = 100, .cuda_draws = CudaDraws::kCpu});
  torch::randn({5000, 4000}, torch::kCUDA);
  const at::Tensor row = materialize(torch::rand({300, 300}, torch::kCUDA)[7]);
  EXPECT_TRUE(row.equal(expected));
  EXPECT_EQ(row.storage().nbytes(), row.nbytes());
}

}  // namespace
}  // namespace fake_tensor
