// The virtual machine, its ledgers and the matchers, with no Python.
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <torch/torch.h>

#include <thread>

#include "fake_tensor/testing.h"

namespace fake_tensor {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr int64_t kMiB = 1 << 20;

torch::Tensor take(int64_t bytes) {
  return torch::empty({bytes}, torch::dtype(torch::kByte).device(torch::kCUDA));
}

template <typename Matcher, typename Subject>
std::string explanation(const Matcher& matcher, const Subject& subject) {
  testing::StringMatchResultListener listener;
  EXPECT_FALSE(testing::ExplainMatchResult(matcher, subject, &listener));
  return listener.str();
}

TEST(Machine, IsSeenOnlyOnTheModesThread) {
  const auto real = torch::cuda::device_count();
  if (real > 0) GTEST_SKIP() << "a working GPU keeps its own hooks";
  {
    const FakeTensorMode mode({.devices = 3});
    EXPECT_TRUE(torch::cuda::is_available());
    EXPECT_EQ(torch::cuda::device_count(), 3);
    torch::cuda::synchronize(2);
    std::thread([] { EXPECT_FALSE(torch::cuda::is_available()); }).join();
  }
  EXPECT_EQ(torch::cuda::device_count(), real);
}

TEST(Machine, GuardsChooseTheDeviceAndTheStream) {
  const FakeTensorMode mode({.devices = 2});
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  const c10::Stream side = cuda.getNewStream(c10::Device("cuda:1"));
  {
    const c10::StreamGuard guard(side);
    EXPECT_THAT(take(1), IsOnDevice("cuda:1"));
    c10::Event done(c10::kCUDA);
    done.record(cuda.getStream(cuda.getDevice()));
    EXPECT_TRUE(done.query());
  }
  EXPECT_THAT(take(1), IsOnDevice("cuda:0"));
  EXPECT_THAT([] { const c10::DeviceGuard guard(c10::Device("cuda:2")); },
              ThrowsMessage<c10::Error>(HasSubstr("invalid device ordinal")));
}

TEST(Machine, SeedsReachEveryDevice) {
  const FakeTensorMode mode;
  torch::manual_seed(7);
  EXPECT_EQ(at::globalContext().defaultGenerator(c10::Device("cuda:5")).current_seed(), 7);
}

TEST(Gpu, IsAProfileOrItsOwnFigures) {
  EXPECT_EQ(FakeTensorMode({.gpu = "h100"}).options().gpu.capability, 90);
  EXPECT_EQ(FakeTensorMode({.gpu = {8, 6, kMiB}}).options().gpu.capability, 86);
  EXPECT_THAT([] { Gpu("H1000"); }, ThrowsMessage<c10::ValueError>(HasSubstr("H200, L4")));
}

TEST(Ledgers, MemoryFollowsLifetimesUpToTheLimit) {
  const FakeTensorMode mode({.gpu = {8, 0, 50 * kMiB}, .memory_limit = kGpuMemory});
  take(40 * kMiB);
  const torch::Tensor kept = take(30 * kMiB);
  EXPECT_THROW(kept.clone(), c10::OutOfMemoryError);
  EXPECT_EQ(mode.memory().allocated, 30 * kMiB);
  EXPECT_EQ(mode.memory().peak_allocated, 40 * kMiB);
  EXPECT_THROW(mode.memory(8), c10::ValueError);
}

TEST(Ledgers, TransfersAreListedInOrder) {
  const FakeTensorMode mode;
  torch::ones({4}).to(torch::kCUDA).to(c10::Device("cuda:1")).sum().item();
  const auto is = [](Transfer::Kind kind, int64_t bytes) {
    return AllOf(Field(&Transfer::kind, kind), Field(&Transfer::bytes, bytes));
  };
  using enum Transfer::Kind;
  EXPECT_THAT(mode.transfers(),
              ElementsAre(is(kHostToDevice, 16), is(kPeer, 16), is(kSynchronization, 4)));
}

TEST(Matchers, NameTheTensorAtFault) {
  torch::nn::Sequential model(torch::nn::Linear(2, 2),
                              torch::nn::Linear(torch::nn::LinearOptions(2, 2).bias(false)));
  const FakeTensorMode mode;
  model[0]->to(c10::Device("cuda:1"));
  EXPECT_EQ(explanation(IsOnDevice("cuda:1"), model), "where 1.weight is on cpu");
  EXPECT_EQ(explanation(IsFake(), model), "where 1.weight is not fake");
  model[1]->to(torch::kCUDA);
  EXPECT_THAT(model, AllOf(IsFake(), IsOnDevice(torch::kCUDA), Not(IsOnDevice("cuda:1"))));
  EXPECT_THAT(model[0]->parameters(), IsOnDevice("cuda:1"));
}

TEST(Matchers, DoNotMatchWhatHasNoTensors) {
  EXPECT_EQ(explanation(IsFake(), torch::nn::ReLU()), "which has no tensors");
  EXPECT_EQ(explanation(IsOnDevice("cpu"), torch::Tensor()), "where the tensor is undefined");
}

TEST(Matchers, NameTheTransfer) {
  const auto upload = [] { torch::ones({256}).to(torch::kCUDA); };
  EXPECT_THROW(testing::Value(upload, MakesNoTransfers()), c10::Error);
  const FakeTensorMode mode;
  upload();
  EXPECT_THAT([] { take(1).add(1); }, MakesNoTransfers());
  EXPECT_EQ(explanation(MakesNoTransfers(), upload),
            "where aten::_to_copy copies 1.00 KiB from cpu to cuda:0");
}

}  // namespace
}  // namespace fake_tensor
