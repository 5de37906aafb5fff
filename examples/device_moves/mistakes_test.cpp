// Three mistakes that pass every test on a CPU, and the tests that catch them with no GPU.
// Each test shows the faulty code failing and the mended code passing.
#include <fake_tensor/testing.h>
#include <torch/torch.h>

namespace {

using fake_tensor::FakeTensorMode;
using fake_tensor::IsOnDevice;
using fake_tensor::MakesNoTransfers;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

struct Scaled : torch::nn::Module {
  explicit Scaled(bool mended) {
    if (mended) register_buffer("scale", scale);
  }

  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(8, 8));
  torch::Tensor scale = torch::ones(8);
};

TEST(Mistakes, ATensorThatIsNoBufferStaysBehind) {
  const FakeTensorMode mode;
  Scaled faulty(false);
  Scaled mended(true);
  faulty.to(torch::Device("cuda:1"));
  mended.to(torch::Device("cuda:1"));

  // C++ cannot list a class's members, so the test names the tensor.
  EXPECT_THAT(faulty.scale, Not(IsOnDevice("cuda:1")));
  EXPECT_THAT(mended.scale, IsOnDevice("cuda:1"));
  EXPECT_THAT(mended, IsOnDevice("cuda:1"));
}

torch::Tensor accumulate(const torch::Tensor& steps, bool mended) {
  torch::Tensor state = mended ? torch::zeros(8, steps.options()) : torch::zeros(8);
  for (const torch::Tensor& step : steps.unbind()) state = state + step;
  return state;
}

TEST(Mistakes, AFactoryWithNoDeviceMeetsCudaTensors) {
  const FakeTensorMode mode;
  const torch::Tensor steps = torch::randn({5, 8}, torch::kCUDA);

  EXPECT_THAT([&] { accumulate(steps, false); },
              ThrowsMessage<c10::Error>(HasSubstr("to be on the same device")));
  EXPECT_THAT(accumulate(steps, true), IsOnDevice("cuda:0"));
}

torch::Tensor total_loss(torch::nn::Linear& model, const torch::Tensor& batches, bool mended) {
  torch::Tensor total = torch::zeros({}, batches.options());
  for (const torch::Tensor& batch : batches.unbind()) {
    const torch::Tensor loss = model(batch).square().mean();
    total = mended ? total + loss.detach() : total + loss.item();
  }
  return total;
}

TEST(Mistakes, ItemInAHotLoopStallsTheGpu) {
  // The loss of a random batch is unknown. With kAssume, item() answers and the loop goes on.
  const FakeTensorMode mode({.unknown_values = fake_tensor::UnknownValues::kAssume});
  torch::nn::Linear model(8, 8);
  model->to(torch::kCUDA);
  const torch::Tensor batches = torch::randn({100, 4, 8}, torch::kCUDA);

  EXPECT_THAT([&] { total_loss(model, batches, false); }, Not(MakesNoTransfers()));
  EXPECT_THAT([&] { total_loss(model, batches, true); }, MakesNoTransfers());
}

}  // namespace
