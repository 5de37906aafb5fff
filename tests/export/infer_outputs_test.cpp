#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/torch.h>

namespace fake_tensor {
namespace {

namespace nn = torch::nn;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(InferOutputsTest, GivesWhatTheRealCallGivesNestedAsItWas) {
  nn::LSTM lstm(4, 6);
  const auto x = torch::randn({5, 2, 4});
  const auto [output, state] = infer_outputs(lstm, x);
  const auto [real_output, real_state] = lstm(x);
  EXPECT_EQ(output, TensorSpec::of(real_output));
  EXPECT_EQ(std::get<1>(state), TensorSpec::of(std::get<1>(real_state)));
  EXPECT_EQ(std::get<0>(infer_outputs(lstm, x, std::optional(state))), output);
}

TEST(InferOutputsTest, RunsAttentionBetweenUnknownInputsOfOneSize) {
  nn::MultiheadAttention attention(8, 2);
  const auto x = torch::randn({3, 2, 8});
  const auto spec = TensorSpec::of(x);
  EXPECT_EQ(std::get<1>(infer_outputs(attention, spec, spec, spec)),
            TensorSpec::of(std::get<1>(attention(x, x + 1, x + 2))));
}

TEST(InferOutputsTest, LeavesNoTrace) {
  nn::BatchNorm1d norm(3);
  nn::Sequential model(norm, nn::Dropout());
  const auto x = torch::ones({4, 3});
  const auto generator_before = at::detail::getDefaultCPUGenerator().get_state();
  const auto spec = infer_outputs(
      [&](const torch::Tensor& input) {
        model->forward(input.add_(1)).sum().backward();
        model->to(torch::kCUDA);
        return model->forward(input.cuda());
      },
      x);
  EXPECT_EQ(spec.device, torch::Device("cuda:0"));
  EXPECT_FALSE(is_fake(norm->weight) || norm->weight.grad().defined());
  EXPECT_EQ(norm->num_batches_tracked.item<int>(), 0);
  EXPECT_EQ(norm->running_mean.sum().item<float>(), 0);
  EXPECT_EQ(x.sum().item<float>(), 12);
  EXPECT_TRUE(at::detail::getDefaultCPUGenerator().get_state().equal(generator_before));
}

TEST(InferOutputsTest, RunsMetaModulesThroughOperatorsThatMetaLacks) {
  const auto model = [weight = torch::empty({2, 3}, torch::kMeta)](const torch::Tensor& x) {
    return torch::linear(x, weight).relu();
  };
  TensorSpec input = TensorSpec::of(torch::empty({4, 3}, torch::kMeta));
  EXPECT_EQ(infer_outputs(model, input), TensorSpec::of(torch::empty({4, 2}, torch::kMeta)));
  input.device = torch::Device("cuda:11");
  EXPECT_EQ(infer_outputs(model, input).device, input.device);
}

TEST(InferOutputsTest, RunsTorchScriptWithoutAssigningItsAttributes) {
  torch::jit::Module module("counter");
  module.register_buffer("total", torch::zeros({3}));
  module.define(
      "def forward(self, x):\n  self.total = self.total + x.sum(0)\n  return x, [self.total]\n");
  const SpecTree tree = infer_outputs(module, torch::ones({4, 3}));
  EXPECT_THAT(tree.items.at(1).items.at(0).spec.value().shape, ElementsAre(3));
  EXPECT_FALSE(is_fake(module.attr("total").toTensor()));
}

TEST(CheckInputsTest, NamesTheArgumentTheDimensionAndBothValues) {
  const auto spec = TensorSpec::of(torch::empty({4, 16}, torch::kMeta), {{0, {"batch", 2, 8}}});
  const auto check = [&](at::IntArrayRef first, at::IntArrayRef second) {
    return [&spec, a = torch::empty(first), b = torch::empty(second)] {
      check_inputs({spec, spec}, {a, b});
    };
  };
  const auto says = [](const char* text) {
    return ThrowsMessage<c10::ValueError>(HasSubstr(text));
  };
  EXPECT_NO_THROW(check({8, 16}, {8, 16})());
  EXPECT_THAT(check({3, 16}, {3, 17}), says("dimension 1 of argument 1 is 17, but expected 16"));
  EXPECT_THAT(check({9, 16}, {9, 16}), says("argument 0 is 9, but expected batch <= 8"));
  EXPECT_THAT(check({3, 16}, {5, 16}), says("is 5, but expected batch = 3"));
  EXPECT_THAT(check({3, 16}, {3}), says("has size [3], but expected Float[batch, 16]"));
  EXPECT_THAT(
      [&] {
        check_inputs({spec}, {torch::empty({4, 16}, torch::kHalf)});
      },
      says("dtype Half"));
  EXPECT_THAT([&] { check_inputs({spec}, {}); }, says("got 0 arguments, but expected 1"));
}

TEST(CheckInputsTest, ChecksSymbolicSizesWithoutFixingThem) {
  const auto spec = TensorSpec::of(torch::empty({4, 16}, torch::kMeta), {{0, {"batch", 1, 8}}});
  const auto checked = [&](const torch::Tensor& x) {
    check_inputs({spec}, {x});
    return x.relu();
  };
  const auto program = export_program(checked, {torch::empty({4, 16})}, {{0, 0, {"rows", 1, 8}}});
  EXPECT_THAT(c10::str(program), HasSubstr("relu_0: Float[rows, 16]"));
  EXPECT_THROW(export_program(checked, {torch::empty({4, 16})}, {{0, 0, {"rows", 1, 9}}}),
               c10::ValueError);
}

}  // namespace
}  // namespace fake_tensor
