// What takes the memory and the time, from C++.
#include <torch/torch.h>

#include "fake_tensor/testing.h"

namespace fake_tensor {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kWeight = int64_t{4} * 1024 * 1024;

TEST(Profile, TheCategoriesOfAnOptimizerStepAreWholeWeights) {
  const FakeTensorMode mode({.profile = true});
  const at::Tensor weight = torch::randn({1024, 1024}, torch::kCUDA).requires_grad_();
  torch::optim::Adam optimizer({weight});
  weight.sum().backward();
  optimizer.step();

  const PeakMemory peak = mode.memory_at_peak();
  EXPECT_EQ(peak.allocated, mode.memory().peak_allocated);
  EXPECT_EQ(peak.categories[PeakMemory::kParameters], kWeight);
  EXPECT_EQ(peak.categories[PeakMemory::kGradients], kWeight);
  EXPECT_EQ(peak.categories[PeakMemory::kOptimizer], 2 * kWeight);
}

TEST(Profile, AProductCountsItsFlops) {
  const FakeTensorMode mode({.profile = true});
  torch::empty({64, 32}, torch::kCUDA).mm(torch::empty({32, 16}, torch::kCUDA));
  EXPECT_EQ(mode.estimated_time().flops, 2 * 64 * 32 * 16);
  EXPECT_GT(mode.estimated_time().seconds, 0);
}

TEST(Profile, ItHasToBeAskedFor) {
  const FakeTensorMode mode;
  EXPECT_THAT([&] { mode.memory_at_peak(); },
              ::testing::ThrowsMessage<c10::Error>(HasSubstr("Options::profile")));
}

TEST(Profile, TheMatcherSeesOnlyItsOwnPeakAndExplainsIt) {
  const FakeTensorMode mode;
  torch::empty({1 << 30}, torch::kCUDA);
  const at::Tensor weight = torch::randn({1024, 1024}, torch::kCUDA).requires_grad_();
  const auto forward = [&] { weight.relu(); };
  EXPECT_THAT(forward, HasPeakMemoryBelow(2 * kWeight + 1));

  ::testing::StringMatchResultListener why;
  EXPECT_FALSE(ExplainMatchResult(HasPeakMemoryBelow(2 * kWeight), forward, &why));
  EXPECT_THAT(why.str(),
              HasSubstr("in aten::relu\n  parameters: 4.00 MiB\n  activations: 4.00 MiB"));
}

}  // namespace
}  // namespace fake_tensor
