#include "dispatch/core/observer.h"

#include <absl/strings/str_cat.h>
#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include "dispatch/engine/cache.h"

namespace fake_tensor::dispatch {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Writes down all that an event says.
struct Log final : Observer {
  void on_call(const Event& event) override {
    std::string line = event.plan.name;
    for (const Operand& operand : event.operands) {
      line += c10::str(" ", operand.name_in(event.plan), operand.written ? "!" : "",
                       operand.tensor->sizes());
    }
    for (const c10::IValue& value : event.arguments()) {
      if (!value.isTensor() && !value.isTensorList()) line += c10::str(" ", value);
    }
    for (const at::Tensor* output : event.outputs) line += c10::str(" -> ", output->sizes());
    absl::StrAppend(&line, " on ", event.device.str());
    if (event.caller != nullptr) absl::StrAppend(&line, " in ", event.caller->plan.name);
    lines.push_back(line);
  }

  std::vector<std::string> lines;
};

std::vector<std::string> events_of(const std::function<void(const torch::Tensor&)>& code,
                                   Mode::Routes routes = Mode::Routes::kAll) {
  Log log;
  const FakeTensorMode mode;
  const auto x = torch::empty({4, 4}, torch::kCUDA);
  current_mode()->routes = routes;
  current_mode()->observers.push_back(&log);
  code(x);
  return log.lines;
}

void use_each_kind_of_kernel(const torch::Tensor& x) {
  const auto y = torch::addmm(x[0], x, x.t(), 2).relu_().view({2, -1}).slice(1, 0, 4);
  std::get<0>(torch::native_layer_norm(y, {4}, {}, {}, 1e-5)).as_strided({2}, {1}).clone();
  torch::cat({x, y * 2}).logsumexp(1).sort();
  torch::zeros({3}, torch::kCUDA).copy_(torch::ones({3})).to(torch::kHalf).split(2);
  x.detach().requires_grad_().sigmoid().sum().backward();
}

TEST(Observers, HearTheSameFromEveryRoute) {
  const auto expected = events_of(use_each_kind_of_kernel, Mode::Routes::kNoCache);
  EXPECT_GT(expected.size(), 25);
  clear_cache();
  EXPECT_EQ(events_of(use_each_kind_of_kernel), expected) << "cold";
  EXPECT_EQ(events_of(use_each_kind_of_kernel), expected) << "cached";
  EXPECT_EQ(events_of(use_each_kind_of_kernel, Mode::Routes::kNoFastPath), expected);
}

TEST(Observers, HearOfTheCallsInsideACompositeBeforeItsOwn) {
  const auto events = events_of([](const torch::Tensor& x) { x.logsumexp(1); });
  EXPECT_THAT(events, Contains(AllOf(StartsWith("aten::amax"), HasSubstr(" in aten::logsumexp"))));
  EXPECT_EQ(events.back(), "aten::logsumexp self[4, 4] [1] False -> [4] on cuda:0");
}

TEST(Observers, HearOfAViewOnceAndOfAFailedCallNever) {
  const auto code = [](const torch::Tensor& x) {
    const auto row = x.select(0, 1);
    EXPECT_THROW(torch::mm(x, row), c10::Error);
  };
  EXPECT_THAT(events_of(code), ElementsAre("aten::select.int self[4, 4] 0 1 -> [4] on cuda:0"));
}

}  // namespace
}  // namespace fake_tensor::dispatch
