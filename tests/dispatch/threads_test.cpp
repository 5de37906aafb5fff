#include <fake_tensor/fake_tensor.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <thread>

namespace fake_tensor {
namespace {

constexpr int kRounds = 200;

TEST(Threads, ShareFakeTensorsWhileAnotherComputesForReal) {
  const auto real = torch::arange(6.0).reshape({2, 3});
  torch::Tensor known;
  torch::Tensor written;
  {
    const FakeTensorMode mode;
    known = real.to(torch::kCUDA) * 2;
    written = torch::zeros({4}, torch::kCUDA);
  }
  const auto fakes = [&](int index) {
    for (int round = 0; round < kRounds; ++round) {
      std::optional<FakeTensorMode> mode;
      if (round % 2 == index) mode.emplace(Options{.devices = 2 + index});
      EXPECT_EQ((known + round).sum().item<float>(), 30 + 6 * round);
      EXPECT_EQ(known.to("cuda:1").t().size(0), 3);
      EXPECT_EQ(is_fake(torch::ones({round})), mode.has_value());
      // As for real, threads may write to different elements of one tensor.
      written[index].add_(1);
    }
  };
  const auto reals = [&] {
    for (int round = 0; round < kRounds; ++round) {
      const auto weight = torch::ones({3}, torch::requires_grad());
      real.mv(weight).sum().backward();
      EXPECT_EQ(weight.grad().data_ptr<float>()[2], 7);
    }
  };
  {
    const std::jthread first(fakes, 0);
    const std::jthread second(fakes, 1);
    const std::jthread third(reals);
  }
  EXPECT_TRUE(materialize(written).equal(torch::tensor({kRounds, kRounds, 0, 0}, torch::kFloat)));
}

TEST(Threads, AFakeTensorOutlivesTheThreadThatMadeIt) {
  torch::Tensor fake;
  std::thread([&] {
    const FakeTensorMode mode;
    fake = torch::ones({2}, torch::Device("cuda:3"));
  }).join();
  EXPECT_EQ((fake + fake).sum().item<float>(), 4);
}

TEST(LongChains, AreComputedAndFreedWithoutRecursion) {
  const FakeTensorMode mode;
  auto chain = torch::ones({100'000}, torch::kCUDA);
  for (int link = 0; link < 4000; ++link) chain = chain.clone();
  EXPECT_EQ(chain[5].item<float>(), 1);
}

}  // namespace
}  // namespace fake_tensor
