// The command's report, as a C++ program gets it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <nlohmann/json.hpp>

#include "fake_tensor/fake_tensor.h"

namespace fake_tensor {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Key;
using testing::Not;
using testing::Pair;
using testing::StartsWith;

constexpr int64_t kGiB = int64_t{1} << 30;

at::Tensor bytes(int64_t count) {
  return at::empty({count}, at::device(at::kCUDA).dtype(at::kByte));
}

struct Gate : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) const {
    const ModuleScope scope(*this);
    return x * x.sigmoid();
  }
};

struct Net : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) { return down(gate->forward(up(x))); }

  torch::nn::Linear up = register_module("<up>", torch::nn::Linear(1024, 4096));
  std::shared_ptr<Gate> gate = register_module("gate", std::make_shared<Gate>());
  torch::nn::Linear down = register_module("down", torch::nn::Linear(4096, 512));
};

void train(int steps) {
  Net net;
  net.to(at::kCUDA);
  torch::optim::AdamW optimizer(net.parameters());
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    net.forward(at::ones({8192, 1024}, at::kCUDA)).sum().backward();
    optimizer.step();
  }
}

TEST(Report, AModuleHoldsItsWeightsAndItsActivations) {
  const FakeTensorMode mode({.profile = true});
  Net net;
  net.to(at::kCUDA);
  const at::Tensor hidden = net.gate->forward(net.up(at::ones({65536, 1024}, at::kCUDA)));
  constexpr int64_t kActivation = int64_t{65536} * 4096 * 4;
  const PeakMemory peak = mode.memory_at_peak();
  EXPECT_THAT(peak.modules, Contains(Pair("gate", 2 * kActivation)));
  EXPECT_THAT(peak.modules, Contains(Pair("<up>", testing::Ge(kActivation + 1025 * 4096 * 4))));
  EXPECT_THAT(peak.modules, Contains(Pair("down", 4097 * 512 * 4)));
  EXPECT_EQ(peak.categories[PeakMemory::kParameters], (1025 * 4096 + 4097 * 512) * 4);
  EXPECT_THAT(mode.estimated_time().modules, AllOf(Contains(Key("<up>")), Contains(Key("gate"))));
}

TEST(Report, ATrainingJobFitsAndHasItsSteps) {
  const FakeTensorMode mode({.gpu = "H100", .profile = true});
  train(3);
  const Report report = mode.report();
  EXPECT_EQ(report.verdict, "fits");
  EXPECT_THAT(report.text,
              AllOf(StartsWith("Verdict: fits (" + report.reason), HasSubstr("for each step")));
  const auto json = nlohmann::json::parse(report.json);
  EXPECT_EQ(json["memory"][0]["peak_reserved"], mode.memory().peak_reserved);
  EXPECT_EQ(json["time"]["steps"], 3);
  EXPECT_GT(json["time"]["per_step"]["parts"]["optimizer"], 0);
  EXPECT_LT(json["time"]["per_step"]["seconds"], mode.estimated_time().seconds / 2);
  EXPECT_THAT(report.html,
              AllOf(HasSubstr("<svg"), HasSubstr("&lt;up&gt;"), Not(HasSubstr("<up>"))));
}

TEST(Report, TooMuchDoesNotFitAndNearlyAllIsTight) {
  const FakeTensorMode mode({.gpu = "T4", .profile = true});
  bytes(kGiB);
  const auto device = nlohmann::json::parse(mode.report().json)["memory"][0];
  const int64_t room = device["capacity"].get<int64_t>() - device["context"].get<int64_t>();
  bytes(room - (64 << 20));
  EXPECT_EQ(mode.report().verdict, "tight");
  bytes(room + kGiB);
  EXPECT_EQ(mode.report().verdict, "does not fit");
}

TEST(Report, ARefusalThatWasCaughtStillDoesNotFit) {
  const FakeTensorMode mode({.memory_limit = kGpuMemory, .profile = true});
  EXPECT_THROW(bytes(100 * kGiB), c10::OutOfMemoryError);
  EXPECT_EQ(mode.report().verdict, "does not fit");
}

TEST(Report, WithoutEvidenceTheVerdictIsUnknown) {
  const FakeTensorMode mode({.unknown_values = UnknownValues::kAssume, .profile = true});
  EXPECT_THAT(mode.report().text, StartsWith("Verdict: unknown (the script used no GPU memory)"));
  (at::randn({64}, at::kCUDA) > 0).nonzero();  // all are taken to be true, which is the worst
  EXPECT_EQ(mode.report().verdict, "fits");
  at::randint(9, {64}, at::device(at::kCUDA).dtype(at::kLong)).bincount();
  EXPECT_THAT(mode.report().text, HasSubstr("Assumptions"));
}

TEST(Report, NeedsAProfile) {
  const FakeTensorMode mode;
  EXPECT_THAT([&] { mode.report(); },
              testing::ThrowsMessage<c10::Error>(HasSubstr("Options::profile")));
}

}  // namespace
}  // namespace fake_tensor
