// Each way in which libtorch writes and reads weights, as a round trip.
#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/torch.h>

#include <filesystem>
#include <sstream>

namespace fake_tensor {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

const torch::Device kGpu("cuda:0");

class Files : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  bool has_the_values(const torch::Tensor& tensor) const {
    const Suspend for_real;
    return materialize(tensor).equal(values_);
  }

  const std::string path_ = c10::str(testing::TempDir(), "files_test_", getpid(), ".pt");
  torch::nn::Linear model_{4, 3};
  const torch::Tensor values_ = model_->weight.detach().clone();
};

TEST_F(Files, AModuleIsSavedWithItsWeightsInsideTheModeAndAfterIt) {
  std::stringstream inside;
  {
    const FakeTensorMode mode;
    model_->to(kGpu);
    torch::save(model_, inside);
  }
  torch::save(model_, path_);
  torch::nn::Linear from_stream(4, 3);
  torch::nn::Linear from_file(4, 3);
  torch::load(from_stream, inside, torch::kCPU);
  torch::load(from_file, path_, torch::kCPU);
  EXPECT_TRUE(from_stream->weight.equal(values_) && from_file->weight.equal(values_));
}

TEST_F(Files, AModuleLoadsOntoTheDeviceThatIsAskedFor) {
  torch::save(model_, path_);
  const FakeTensorMode mode;
  for (const torch::Device device : {kGpu, torch::Device(torch::kCPU)}) {
    torch::nn::Linear loaded(4, 3);
    torch::load(loaded, path_, device);
    EXPECT_EQ(device_of(loaded), device);
    EXPECT_TRUE(is_fake(loaded->weight) && has_the_values(loaded->weight));
  }
}

TEST_F(Files, TensorsKeepTheirDeviceAndTheirViews) {
  const FakeTensorMode mode;
  const torch::Tensor moved = values_.to(kGpu);
  torch::save(std::vector{moved, moved.t()}, path_);
  std::vector<torch::Tensor> loaded;
  torch::load(loaded, path_);
  EXPECT_EQ(loaded[1].device(), kGpu);
  EXPECT_TRUE(has_the_values(loaded[0]) && has_the_values(loaded[1].t()));
}

TEST_F(Files, PickleSaveAndPickleLoad) {
  const FakeTensorMode mode;
  const torch::Tensor loaded = torch::pickle_load(torch::pickle_save(values_.to(kGpu))).toTensor();
  EXPECT_EQ(loaded.device(), kGpu);
  EXPECT_TRUE(has_the_values(loaded));
}

TEST_F(Files, AnOptimizerKeepsItsState) {
  const auto momentum = [](torch::optim::SGD& optimizer) {
    return dynamic_cast<torch::optim::SGDParamState&>(*optimizer.state().begin()->second)
        .momentum_buffer();
  };
  const FakeTensorMode mode;
  model_->to(kGpu);
  const auto options = torch::optim::SGDOptions(0.1).momentum(0.9);
  torch::optim::SGD optimizer({model_->weight}, options);
  model_->weight.mutable_grad() = values_.to(kGpu);
  optimizer.step();
  torch::save(optimizer, path_);
  torch::optim::SGD resumed({model_->weight}, options);
  torch::load(resumed, path_);
  EXPECT_TRUE(has_the_values(momentum(resumed)));
}

TEST_F(Files, AScriptModule) {
  torch::jit::Module script("Script");
  script.register_parameter("weight", values_.clone(), /*is_buffer=*/false);
  const FakeTensorMode mode;
  script.to(kGpu);
  script.save(path_);
  const torch::jit::Module loaded = torch::jit::load(path_);
  EXPECT_EQ(device_of(loaded), kGpu);
  EXPECT_TRUE(has_the_values(loaded.attr("weight").toTensor()));
}

TEST_F(Files, ASaveOfUnknownValuesLeavesTheOldFileAndAdvisesInCpp) {
  torch::save(model_, path_);
  {
    const FakeTensorMode mode;
    torch::nn::Linear unknown(4, 3);
    unknown->to(kGpu);
    unknown->bias.detach().normal_();
    EXPECT_THAT([&] { torch::save(unknown, path_); },
                ThrowsMessage<UnknownValueError>(
                    AllOf(HasSubstr("aten::normal_"), HasSubstr("(torch::load)"))));
  }
  torch::nn::Linear loaded(4, 3);
  torch::load(loaded, path_);
  EXPECT_TRUE(loaded->weight.equal(values_));
}

TEST(Pointers, OfAKnownCpuTensorLeadToItsValues) {
  const FakeTensorMode mode;
  const torch::Tensor fake = torch::arange(6.0F).view({2, 3}) * 2;
  EXPECT_EQ(fake.const_data_ptr<float>()[5], 10);
  fake.accessor<float, 2>()[0][1] = 7;
  const torch::Tensor before = fake + 0;
  const float* pointer = fake.data_ptr<float>();
  fake.add_(1);
  EXPECT_EQ(fake.data_ptr(), pointer);
  EXPECT_EQ(pointer[1], 8);
  EXPECT_EQ(before[0][1].item<float>(), 7);
}

TEST(Pointers, ThatOnlyReadGoThroughTheStorageToo) {
  if (TORCH_VERSION_MINOR < 16) GTEST_SKIP() << "this torch has no hook for them";
  const FakeTensorMode mode;
  const torch::Tensor known = torch::full({2, 2}, 3.0F);
  EXPECT_EQ(static_cast<const float*>(known.storage().data())[3], 3);
  EXPECT_THROW(known.to(kGpu).const_data_ptr(), UnknownValueError);
  EXPECT_THROW(torch::empty({2, 2}).const_data_ptr(), UnknownValueError);
  EXPECT_FALSE(known.to(kGpu).is_alias_of(torch::empty({2, 2})));
}

TEST(Pointers, AreRefusedDuringAnExport) {
  const auto reads = [](const torch::Tensor& x) { return x * (x + 1).data_ptr<float>()[0]; };
  EXPECT_THAT([&] { export_program(reads, {torch::ones({2})}); },
              ThrowsMessage<UnknownValueError>(HasSubstr("being exported")));
}

TEST(Guards, ThatRestoreThreadStateNeitherEndAModeNorBringItBack) {
  std::optional<FakeTensorMode> mode;
  {
    const c10::InferenceMode before_it;
    mode.emplace();
  }
  EXPECT_TRUE(is_fake(torch::ones({2})));
  {
    const c10::InferenceMode inside_it;
    mode.reset();
  }
  EXPECT_FALSE(c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Fake));
}

TEST(Generator, HasTheStateOfARealRun) {
  const auto draws = [] {
    torch::manual_seed(3);
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    torch::rand({5});
    const torch::Tensor state = generator.get_state();
    torch::rand({7});
    generator.set_state(state);
    return torch::rand({}).item<float>();
  };
  const float expected = draws();
  const FakeTensorMode mode;
  EXPECT_EQ(draws(), expected);
}

}  // namespace
}  // namespace fake_tensor
