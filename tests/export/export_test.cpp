// test_archives.py checks what saved programs compute.
#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <torch/torch.h>
#include <unistd.h>

#include <fstream>

namespace fake_tensor {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using torch::Tensor;

const Dim kBatch{"batch", 1, 8};

class ExportTest : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  template <typename Target>
  static ExportedProgram exported(Target&& target) {
    return export_program(target, {torch::empty({4, 3}, torch::kCUDA)}, {{0, 0, kBatch}});
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / c10::str("export_test_", getpid());
  FakeTensorMode mode_;
};

TEST_F(ExportTest, PrintsEachValueWithItsSpec) {
  nn::Linear linear(3, 2);
  linear->to(torch::kCUDA);
  const ExportedProgram program = exported(linear);
  EXPECT_THAT(
      c10::str(program),
      AllOf(HasSubstr("dimension batch in [1, 8]\n"),
            HasSubstr("parameter p_weight_0: Float[2, 3] cuda:0  # weight\n"),
            HasSubstr("addmm_0: Float[batch, 2] cuda:0 = aten.addmm(p_bias_0, input_0, t_0)\n"
                      "return addmm_0\n")));
  EXPECT_EQ(c10::str(program.input_specs().at(0)), "Float[batch, 3] on cuda:0");
}

TEST_F(ExportTest, OneValueStandsForASizeWhateverItPassesThrough) {
  const std::string text = c10::str(exported([](const Tensor& x) {
    const Tensor y = x.clone().t().relu_();
    return torch::ones_symint({y.sym_size(1), x.sym_size(0)});
  }));
  EXPECT_THAT(text,
              AllOf(HasSubstr("aten.ones([sym_size_0, sym_size_0]"), Not(HasSubstr("sym_size_1"))));
}

TEST_F(ExportTest, AnInPlaceOperatorRebindsItsTensor) {
  EXPECT_THAT(c10::str(exported([](const Tensor& x) {
                Tensor y = x.clone();
                y.relu_();
                return y.sin();
              })),
              HasSubstr("aten.sin(relu_0)"));
}

TEST_F(ExportTest, ALiteralIsAConstantUntilItIsDrawnInto) {
  const auto scaled = [](bool draw) {
    return [draw](const Tensor& x) {
      const Tensor literal = torch::tensor({2.0F, 3.0F});
      if (draw) literal.normal_();
      return x * literal[0].item<float>();
    };
  };
  EXPECT_THAT(c10::str(exported(scaled(false))), HasSubstr("(input_0, 2.)"));
  EXPECT_THROW(exported(scaled(true)), UnknownValueError);
}

TEST_F(ExportTest, ValuesThatChangeBetweenRunsAreNeverWrittenIn) {
  const FakeTensorMode assuming({.unknown_values = UnknownValues::kAssume});
  EXPECT_THROW(
      export_program([](const Tensor& x) { return x * x.sum().item<float>(); }, {torch::ones(2)}),
      UnknownValueError);
  nn::BatchNorm1d cumulative(nn::BatchNorm1dOptions(3).momentum(std::nullopt));
  EXPECT_THAT(
      [&] {
        export_program(cumulative, {torch::ones({4, 3})});
      },
      ThrowsMessage<UnknownValueError>(HasSubstr("'num_batches_tracked'")));
  EXPECT_EQ(cumulative->num_batches_tracked.item<int>(), 0);
}

TEST_F(ExportTest, OnlyLibtorchMayReadSizesBeforePoolingOrBatchNorm) {
  const auto refused = ThrowsMessage<c10::ValueError>(HasSubstr("reads batch as a plain integer"));
  const auto after_a_read = [](auto step) {
    return [step] {
      exported([&](const Tensor& x) {
        const Tensor image = x.unsqueeze(2).unsqueeze(3);
        const int64_t batch = image.sizes()[0];
        const Tensor y = step(image);
        return batch == 7 ? y : -y;
      });
    };
  };
  EXPECT_THAT(after_a_read([](const Tensor& x) {
                return torch::adaptive_avg_pool2d(x, {1, 1});
              }),
              refused);
  EXPECT_THAT(after_a_read([](const Tensor& x) { return nn::AdaptiveAvgPool2d(1)(x); }), refused);
  EXPECT_THAT(after_a_read([](const Tensor& x) {
                return torch::batch_norm(x, {}, {}, {}, {}, true, 0.1, 1e-5, false);
              }),
              refused);
  EXPECT_THAT(after_a_read([](const Tensor& x) { return x; }), refused);
}

TEST_F(ExportTest, AModuleThatCannotKeepASizeDynamicNamesIt) {
  nn::Upsample upsample(nn::UpsampleOptions().scale_factor(std::vector{1.3}));
  EXPECT_THAT([&] { exported([&](const Tensor& x) { return upsample(x.t().unsqueeze(0)); }); },
              ThrowsMessage<c10::ValueError>(HasSubstr("size batch by a factor")));
  nn::GRU gru(3, 2);
  gru->to(torch::kCUDA);
  const Tensor fixed_state = torch::zeros({1, 4, 2}, torch::kCUDA);
  EXPECT_THAT([&] { exported([&](const Tensor& x) { return gru(x.unsqueeze(0), fixed_state); }); },
              ThrowsMessage<c10::Error>(HasSubstr("stands for batch")));
}

TEST_F(ExportTest, ASpatialSizeThatTheUserReadsIsStillRefused) {
  const auto after_a_read = [&](const std::function<Tensor(const Tensor&, int64_t)>& use) {
    return [=] {
      exported([&](const Tensor& x) {
        const Tensor line = x.t().unsqueeze(0);
        return use(line, line.size(2));
      });
    };
  };
  const auto refused = ThrowsMessage<c10::ValueError>(HasSubstr("batch in [1, 8] to one size"));
  EXPECT_THAT(after_a_read([](const Tensor& x, int64_t /*size*/) { return x; }), refused);
  EXPECT_THAT(after_a_read([](const Tensor& x, int64_t size) { return x * size; }), refused);
  for (const int64_t more : {0, 1, 2, 6}) {
    EXPECT_THAT(after_a_read([more](const Tensor& x, int64_t size) {
                  return torch::upsample_nearest1d(x, {2 * size + more});
                }),
                refused);
  }
}

TEST_F(ExportTest, AnErrorAdvisesTheRangeThatWorks) {
  const auto branching = [&](const std::function<bool(const c10::SymInt&)>& test) {
    return [=] { exported([&](const Tensor& x) { return test(x.sym_size(0)) ? x : -x; }); };
  };
  EXPECT_THAT(branching([](const c10::SymInt& batch) { return batch <= 6; }),
              ThrowsMessage<c10::ValueError>(HasSubstr("Declare batch in [1, 6]")));
  EXPECT_THAT(branching([](const c10::SymInt& batch) { return batch == 4; }),
              ThrowsMessage<c10::ValueError>(HasSubstr(". Leave this dimension static.")));
}

TEST_F(ExportTest, StateThatIsAssignedToAMemberIsRefused) {
  struct Summing : nn::Module {
    Tensor forward(const Tensor& x) { return total = total + x.sum(); }
    Tensor total = torch::zeros({}, torch::kCUDA);
  } registered, unregistered;
  registered.register_buffer("total", registered.total);
  EXPECT_THAT([&] { exported(registered); },
              ThrowsMessage<c10::Error>(AllOf(HasSubstr("'total'"), HasSubstr("copy_()"))));
  EXPECT_THAT([&] { exported(unregistered); }, ThrowsMessage<c10::Error>(HasSubstr("copy_()")));
  Tensor moved_late = torch::ones({3});
  EXPECT_NO_THROW(exported([&](const Tensor& x) { return x * (moved_late = moved_late.cuda()); }));
}

TEST_F(ExportTest, ANameThatPythonWouldReadAsCodeIsRefused) {
  for (const char* name : {"in", "a\"b", "a\\b", "a\nb"}) {
    nn::Sequential model({{name, nn::PReLU()}});
    model->to(torch::kCUDA);
    EXPECT_THAT([&] { exported(model).save(folder_ / "model.pt2"); },
                ThrowsMessage<c10::ValueError>(HasSubstr("another name")));
  }
}

TEST_F(ExportTest, BadCallsAreRefused) {
  const auto identity = [](const Tensor& x) { return x; };
  const Tensor x = torch::empty({4, 3});
  EXPECT_THROW(export_program(identity, {x, x}), c10::TypeError);
  EXPECT_THROW(export_program(identity, {Tensor()}), c10::ValueError);
  EXPECT_THROW(export_program(identity, {x}, {{1, 0, kBatch}}), c10::IndexError);
  EXPECT_THROW(export_program(identity, {x}, {{0, 2, kBatch}}), c10::IndexError);
  EXPECT_THROW(export_program(identity, {x}, {{0, 0, kBatch}, {0, 1, kBatch}}), c10::ValueError);
}

TEST_F(ExportTest, UnknownWeightsAreNamedAndTheOldFileStays) {
  nn::Linear linear(3, 2);
  linear->to(torch::kCUDA);
  nn::init::normal_(linear->bias);
  const fs::path path = folder_ / "model.pt2";
  std::ofstream(path) << "old";
  EXPECT_THAT(
      [&] { exported(linear).save(path); },
      ThrowsMessage<UnknownValueError>(AllOf(HasSubstr("'bias'"), Not(HasSubstr("'weight'")))));
  EXPECT_EQ(fs::file_size(path), 3);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(ExportTest, ABadPathIsAnError) {
  const ExportedProgram program = exported([](const Tensor& x) { return x.sin(); });
  EXPECT_THROW(program.save(folder_), c10::ValueError);
  EXPECT_THROW(program.save(folder_ / std::string("a\0b", 3)), c10::ValueError);
  EXPECT_THAT([&] { program.save(folder_ / "missing" / "model.pt2"); },
              ThrowsMessage<c10::Error>(HasSubstr("No such file or directory")));
}

}  // namespace
}  // namespace fake_tensor
