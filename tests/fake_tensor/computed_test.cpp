// Computed values, races and ranks, from C++.
#include <torch/torch.h>

#include <future>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "fake_tensor/distributed.h"
#include "fake_tensor/testing.h"

namespace fake_tensor {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Computed, AModuleGivesTheResultsOfTheCpu) {
  const FakeTensorMode mode({.compute_values = true});
  torch::nn::LSTM lstm(4, 5);
  const at::Tensor x = torch::randn({3, 2, 4});
  const at::Tensor expected = std::get<0>(lstm(x));
  lstm->to(torch::kCUDA);
  const at::Tensor result = std::get<0>(lstm(x.cuda()));
  EXPECT_FALSE(is_fake(expected));
  EXPECT_THAT(result, IsOnDevice("cuda:0"));
  EXPECT_TRUE(result.cpu().allclose(expected, 1e-4, 1e-5));
}

TEST(Computed, ACopyThatDoesNotBlockNeedsAWait) {
  const FakeTensorMode mode({.compute_values = true});
  const at::Tensor host = torch::zeros({4}).pin_memory();
  host.copy_(torch::ones({4}, torch::kCUDA), /*non_blocking=*/true);
  EXPECT_THAT([&] { host.sum(); }, ThrowsMessage<c10::Error>(HasSubstr("data race")));
  torch::cuda::synchronize();
  EXPECT_EQ(host.sum().item<float>(), 4);
}

TEST(Join, AThreadSharesTheLedgers) {
  const FakeTensorMode mode;
  std::thread([&] {
    const Join joined(mode);
    torch::empty({1024}, torch::kCUDA);
  }).join();
  EXPECT_EQ(mode.memory().peak_allocated, 4096);
}

// Two threads are the ranks, and each sums `elements(rank)` times its own number.
std::vector<std::string> all_reduce_on_two_ranks(const std::function<int64_t(int)>& elements) {
  const FakeTensorMode mode({.compute_values = true});
  c10d::HashStore store;
  const auto be_rank = [&](int rank) -> std::string {
    const Join joined(mode);
    const auto backend = make_nccl_backend(store, rank, /*size=*/2);
    const at::Device gpu(at::kCUDA, static_cast<at::DeviceIndex>(rank));
    std::vector<at::Tensor> tensors{torch::full({elements(rank)}, rank + 1, gpu)};
    try {
      backend->allreduce(tensors)->wait();
    } catch (const c10::DistBackendError& error) {
      return error.msg();
    }
    return c10::str(backend->getBackendName(), " ", tensors[0].sum().item<int64_t>());
  };
  auto other = std::async(std::launch::async, be_rank, 1);
  return {be_rank(0), other.get()};
}

TEST(Backend, RanksExchangeValues) {
  EXPECT_THAT(all_reduce_on_two_ranks([](int) { return 4; }), Each("nccl 12"));
}

TEST(Backend, RanksOfUnequalSizesAreTold) {
  EXPECT_THAT(all_reduce_on_two_ranks([](int rank) { return 4 + rank; }),
              Each(HasSubstr("a real job would hang")));
}

}  // namespace
}  // namespace fake_tensor
