#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <fstream>

#include "fake_tensor/fake_tensor.h"

namespace fake_tensor {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kBias = R"("bias":{"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
constexpr std::string_view kWeight =
    R"("weight":{"dtype":"F32","shape":[1,2],"data_offsets":[4,12]})";

class LoadWeights : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  // Its data is 1, 2 and 3, at whatever alignment the header leaves.
  fs::path write(const std::string& name, const std::string& entries) const {
    const std::string header = "{" + entries + "}";
    const uint64_t length = header.size();
    const std::array data{1.0F, 2.0F, 3.0F};
    std::ofstream file(folder_ / name, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << header;
    file.write(reinterpret_cast<const char*>(data.data()), sizeof(data));
    return folder_ / name;
  }

  void expect_loaded() const {
    EXPECT_TRUE(materialize(model_->weight).equal(torch::tensor({{2.0F, 3.0F}})));
    EXPECT_EQ(materialize(model_->bias).item<float>(), 1);
  }

  void expect_refusal(const fs::path& path, const testing::Matcher<std::string>& message) const {
    const at::Tensor before = model_->bias.clone();
    EXPECT_THAT([&] { load_weights(model_, path); }, ThrowsMessage<c10::Error>(message));
    EXPECT_TRUE(model_->bias.equal(before));
  }

  fs::path folder_ = fs::path(testing::TempDir()) / c10::str("weights-", getpid());
  torch::nn::Linear model_{2, 1};
};

TEST_F(LoadWeights, FillsARealModule) {
  load_weights(model_, write("all.safetensors", c10::str(kBias, ",", kWeight)));
  expect_loaded();
}

TEST_F(LoadWeights, FillsAModuleOnTheGpuFromShards) {
  write("a.safetensors", c10::str(kBias, R"(,"__metadata__":{"format":"pt"})"));
  write("b.safetensors", c10::str(kWeight));
  std::ofstream(folder_ / "index.json")
      << R"({"weight_map":{"bias":"a.safetensors","weight":"b.safetensors"}})";
  {
    const FakeTensorMode mode;
    model_->to(at::kCUDA);
    load_weights(model_, folder_ / "index.json");
  }
  EXPECT_TRUE(model_->weight.is_cuda());
  expect_loaded();
}

TEST_F(LoadWeights, ReadsAnArchiveButNoPlaceholder) {
  const torch::nn::Linear saved(2, 1);
  load_weights(saved, write("all.safetensors", c10::str(kBias, ",", kWeight)));
  {
    const FakeTensorMode mode({.save_unknown = true});
    saved.ptr()->to(at::kCUDA);
    export_program(saved, {at::empty({4, 2}, at::kCUDA)}).save(folder_ / "known.pt2");
    torch::nn::init::normal_(saved->weight);
    export_program(saved, {at::empty({4, 2}, at::kCUDA)}).save(folder_ / "unknown.pt2");
  }
  expect_refusal(folder_ / "unknown.pt2", HasSubstr("'weight' is a placeholder"));
  load_weights(model_, folder_ / "known.pt2");
  expect_loaded();
}

TEST_F(LoadWeights, NamesEachMismatchAndChangesNothing) {
  const std::string other = R"(,"scale":{"dtype":"F32","shape":[2],"data_offsets":[4,12]})";
  expect_refusal(write("other.safetensors", c10::str(kBias, other)),
                 AllOf(HasSubstr("it lacks 'weight'"), HasSubstr("the module lacks 'scale'")));
  const std::string flat = R"(,"weight":{"dtype":"F32","shape":[2],"data_offsets":[4,12]})";
  expect_refusal(write("flat.safetensors", c10::str(kBias, flat)),
                 HasSubstr("has size [2] there, and [1, 2]"));
}

TEST_F(LoadWeights, RefusesADamagedFile) {
  const fs::path path = write("cut.safetensors", c10::str(kBias, ",", kWeight));
  for (const uintmax_t size :
       {fs::file_size(path) - 1, uintmax_t{20}, uintmax_t{3}, uintmax_t{0}}) {
    fs::resize_file(path, size);
    expect_refusal(path, HasSubstr("cannot read \"" + path.string()));
  }
  expect_refusal(write("text.safetensors", "no JSON"), HasSubstr("parse error"));
  expect_refusal(write("no-zip.pt2", ""), HasSubstr("cannot read"));
  expect_refusal(write("model.bin", ""), HasSubstr("ends in none of"));
  expect_refusal(folder_ / "absent.pt2", HasSubstr("no such file"));
}

}  // namespace
}  // namespace fake_tensor
