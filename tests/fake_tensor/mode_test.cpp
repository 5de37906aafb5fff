#include <ATen/DeviceAccelerator.h>
#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <thread>

namespace fake_tensor {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

const torch::Device kFirstGpu(torch::kCUDA, 0);

std::string printed(const torch::Tensor& tensor) { return (std::ostringstream() << tensor).str(); }

TEST(Mode, MakesTensorsLargerThanAnyMemory) {
  const FakeTensorMode mode;
  const auto huge = torch::ones({1 << 20, 1 << 20}, torch::kCUDA).relu();
  EXPECT_TRUE(is_fake(huge));
  EXPECT_EQ(huge.device(), kFirstGpu);
  EXPECT_TRUE(is_fake(torch::ones({2})));
  EXPECT_FALSE(is_fake(torch::ones({2}, torch::kMeta)));
  EXPECT_FALSE(is_fake(torch::Tensor()));
}

TEST(Mode, CudaMeansTheCurrentDeviceOfEight) {
  const FakeTensorMode mode;
  EXPECT_EQ(torch::cuda::device_count(), 8);
  const c10::DeviceGuard third(torch::Device("cuda:3"));
  EXPECT_EQ(torch::ones({1}, torch::kCUDA).device().index(), 3);
  EXPECT_THAT([] { torch::ones({1}, torch::Device("cuda:99")); },
              ThrowsMessage<c10::Error>(HasSubstr("invalid device ordinal")));
}

TEST(Mode, LeavesTheThreadAsItWas) {
  const bool had_cuda = torch::cuda::is_available();
  const auto throws_inside = [] {
    const FakeTensorMode mode;
    {
      const Suspend for_real;
      EXPECT_EQ(torch::ones({2}).add_(1).data_ptr<float>()[1], 2);
    }
    std::thread([] { EXPECT_FALSE(is_fake(torch::ones({1}))); }).join();
    EXPECT_TRUE(is_fake(torch::ones({1})));
    throw std::runtime_error("stop");
  };
  EXPECT_THROW(throws_inside(), std::runtime_error);
  EXPECT_FALSE(is_fake(torch::ones({1})));
  EXPECT_EQ(torch::cuda::is_available(), had_cuda);
}

TEST(Mode, MayEndOutOfOrderOrOnAnotherThread) {
  auto outer = std::make_unique<FakeTensorMode>();
  auto inner = std::make_unique<FakeTensorMode>();
  outer.reset();
  EXPECT_TRUE(is_fake(torch::ones({1})));
  std::thread([&] { inner.reset(); }).join();
  EXPECT_FALSE(is_fake(torch::ones({1})));
}

TEST(Mode, AForkedChildStartsOutsideIt) {
  const FakeTensorMode mode;
  const auto fake = torch::ones({2});
  const pid_t child = fork();
  if (child == 0) _exit(!is_fake(torch::ones({1})) && is_fake(fake + 1) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Mode, AForkedChildCannotUseCudaOnceItsParentHas) {
  const FakeTensorMode mode;
  const auto on_cuda = torch::ones({2}, torch::kCUDA);
  GTEST_FLAG_SET(death_test_style, "fast");
  const auto adds = [&] {
    try {
      on_cuda.add(1);
    } catch (const c10::Error& error) {
      std::cerr << error.msg();
    }
    _exit(0);
  };
  EXPECT_EXIT(adds(), ::testing::ExitedWithCode(0), "Cannot re-initialize CUDA in forked");
}

TEST(Mode, AForkedChildTrainsForRealAfterAFakeBackward) {
  if (torch::cuda::is_available()) GTEST_SKIP() << "PyTorch itself forbids this with a GPU";
  {
    const FakeTensorMode mode;
    torch::ones({2}, torch::kCUDA).requires_grad_().sum().backward();
  }
  GTEST_FLAG_SET(death_test_style, "fast");
  const auto trains = [] {
    const auto weight = torch::ones({1}, torch::requires_grad());
    (weight * 3).sum().backward();
    _exit(weight.grad().item<int>());
  };
  EXPECT_EXIT(trains(), ::testing::ExitedWithCode(3), "");
}

TEST(Mode, TheProcessMayExitInsideItWithLiveTensors) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exits = [] {
    static torch::Tensor outlives_main;
    const FakeTensorMode mode;
    outlives_main = torch::ones({2}, torch::Device("cuda:3")).requires_grad_() * 2;
    std::atexit([] { std::cerr << (outlives_main + 1).sum().item<float>(); });
    std::exit(0);
  };
  EXPECT_EXIT(exits(), ::testing::ExitedWithCode(0), "6");
}

TEST(Mode, TrainsAcrossDevicesAfterARealBackwardAndAfterItsEnd) {
  torch::ones({1}, torch::requires_grad()).sum().backward();
  torch::nn::Sequential model(torch::nn::Conv2d(3, 4, 3), torch::nn::BatchNorm2d(4));
  torch::Tensor input;
  torch::optim::Adam optimizer(model->parameters());
  const auto step = [&] {
    optimizer.zero_grad();
    model->forward(input).select(1, 0).to("cuda:5").sum().backward();
    optimizer.step();
    EXPECT_EQ(model->parameters()[0].grad().device(), kFirstGpu);
  };
  {
    const FakeTensorMode mode;
    model->to(torch::kCUDA);
    input = torch::randn({2, 3, 8, 8}, torch::kCUDA);
    step();
  }
  step();
  std::thread(step).join();
}

TEST(Mode, RunsAttentionWhichComparesItsInputs) {
  const FakeTensorMode mode;
  torch::nn::MultiheadAttention attention(8, 2);
  attention->to(torch::kCUDA);
  const auto x = torch::randn({5, 3, 8}, torch::kCUDA);
  EXPECT_THAT(std::get<0>(attention(x, x, x)).sizes(), ElementsAre(5, 3, 8));
  EXPECT_THAT(std::get<0>(attention(x * 2, x, x)).sizes(), ElementsAre(5, 3, 8));
  EXPECT_THROW(torch::equal(x * 2, x), UnknownValueError);
}

TEST(Mode, RefusesToHarmRealTensors) {
  const auto real = torch::ones({2});
  torch::nn::Linear layer(2, 2);
  const FakeTensorMode mode;
  EXPECT_THROW(real.mul_(2), RealTensorError);
  EXPECT_THROW(layer(real).sum().backward(), RealTensorError);
  EXPECT_EQ(real[0].item<float>(), 1);
  EXPECT_FALSE(layer->weight.grad().defined());
}

TEST(Mode, ReadingMissingDataThrows) {
  const FakeTensorMode mode;
  for (const auto device : {torch::kCUDA, torch::kCPU}) {
    const auto unknown = torch::empty({2, 3}, device)[1];
    EXPECT_THAT(
        [&] { unknown[0].item<float>(); },
        ThrowsMessage<UnknownValueError>(AllOf(HasSubstr("aten::empty"), HasSubstr("kAssume"))));
    EXPECT_THROW(unknown.nonzero(), UnknownValueError);
    EXPECT_THAT([&] { unknown.data_ptr(); },
                ThrowsMessage<UnknownValueError>(
                    HasSubstr(device == torch::kCPU ? "uninitialized" : "materialize")));
  }
}

template <typename T>
class TypedPointers : public ::testing::Test {};
using Elements = ::testing::Types<bool, int8_t, uint16_t, int64_t, c10::Half, c10::BFloat16, float,
                                  double, c10::complex<float>>;
TYPED_TEST_SUITE(TypedPointers, Elements);

TYPED_TEST(TypedPointers, ThrowForFakeTensorsAndServeRealOnes) {
  using T = TypeParam;
  const at::Tensor real = torch::empty({3}, torch::dtype<T>());
  const FakeTensorMode mode;
  EXPECT_EQ(real.data_ptr<T>(), real.data_ptr());
  EXPECT_EQ(real.mutable_data_ptr<T>(), real.data_ptr());
  EXPECT_EQ(real.const_data_ptr<T>(), real.data_ptr());
  EXPECT_EQ(real.const_data_ptr<const T>(), real.data_ptr());
  EXPECT_THROW(real.data_ptr<int32_t>(), c10::Error);

  const at::Tensor fake = real.to(torch::kCUDA);
  EXPECT_THAT([&] { fake.data_ptr<T>(); },
              ThrowsMessage<UnknownValueError>(HasSubstr("materialize")));
  EXPECT_THROW(fake.mutable_data_ptr<T>(), UnknownValueError);
  EXPECT_THROW(fake.const_data_ptr<T>(), UnknownValueError);
  EXPECT_THROW((fake.accessor<T, 1>()), UnknownValueError);
  EXPECT_THROW(torch::empty({3}, torch::dtype<T>()).template const_data_ptr<T>(),
               UnknownValueError);
}

TEST(Mode, KnowsLiterals) {
  const FakeTensorMode mode;
  EXPECT_EQ(torch::tensor({{1, 2}, {3, 4}}, torch::kCUDA).sum().item<int64_t>(), 10);
  const auto from_vector = torch::tensor(std::vector<float>{1, 2, 4}, torch::kCUDA);
  EXPECT_TRUE(is_fake(from_vector));
  EXPECT_EQ(from_vector.sum().item<float>(), 7);
}

TEST(Mode, ListsItsAssumptions) {
  const FakeTensorMode mode(
      {.unknown_values = UnknownValues::kAssume, .assume = [](const Assumption& proposed) {
         return proposed.is_size ? std::optional<c10::Scalar>(2) : std::nullopt;
       }});
  const auto unknown = torch::randn({5}, torch::kCUDA);
  EXPECT_EQ(unknown.sum().item<float>(), 0);
  EXPECT_THAT(unknown.nonzero().sizes(), ElementsAre(2, 1));
  ASSERT_EQ(mode.assumptions().size(), 2);
  EXPECT_EQ(mode.assumptions()[1].op, "aten::nonzero");
}

TEST(Mode, PrintsFakeAndRealTensors) {
  const auto real = torch::full({2}, 1.5);
  const std::string as_before = printed(real);
  const FakeTensorMode mode;
  EXPECT_EQ(printed(real), as_before);
  EXPECT_EQ(printed(torch::randn({2, 3}, torch::kCUDA)),
            "[ fake Float tensor of size [2, 3] on cuda:0 ]");
  EXPECT_THAT(printed(real.cuda()),
              AllOf(HasSubstr("1.5"), HasSubstr("cuda:0"), Not(HasSubstr("CPU"))));
}

TEST(Mode, AnswersForTheAcceleratorsAllocator) {
  const FakeTensorMode mode({.gpu = "T4"});
  torch::empty({1 << 23}, torch::Device("cuda:1"));
  EXPECT_EQ(at::accelerator::getDeviceStats(1).allocated_bytes[0].peak, 1 << 25);
#if TORCH_VERSION_MINOR >= 10
  EXPECT_EQ(at::accelerator::getMemoryInfo(1).first,
            at::accelerator::getMemoryInfo(0).first - (1 << 25));
#endif
  at::accelerator::emptyCache();
  at::accelerator::resetPeakStats(1);
  EXPECT_EQ(at::accelerator::getDeviceStats(1).reserved_bytes[0].peak, 0);
}

TEST(Mode, UsesAMetaKernelThatIsRegisteredLate) {
  const FakeTensorMode mode;
  torch::Library schemas(torch::Library::FRAGMENT, "mode_test", std::nullopt, __FILE__, __LINE__);
  schemas.def("rows(Tensor x) -> Tensor");
  const auto rows = c10::Dispatcher::singleton()
                        .findSchemaOrThrow("mode_test::rows", "")
                        .typed<torch::Tensor(const torch::Tensor&)>();
  const auto input = torch::ones({3, 4}, torch::Device("cuda:2"));
  EXPECT_THAT([&] { rows.call(input); }, ThrowsMessage<UnsupportedOperatorError>(
                                             HasSubstr("TORCH_LIBRARY_IMPL(mode_test, Meta")));

  schemas.impl("rows", c10::DispatchKey::Meta,
               [](const torch::Tensor& x) { return torch::empty({x.size(0)}, torch::kMeta); });
  EXPECT_THAT(rows.call(input).sizes(), ElementsAre(3));
  EXPECT_EQ(rows.call(input).device(), input.device());
}

}  // namespace
}  // namespace fake_tensor
