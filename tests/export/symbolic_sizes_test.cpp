#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <torch/torch.h>

#include <random>

#include "dispatch/trace/symbolic/polynomial.h"

namespace fake_tensor {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class SymbolicSizesTest : public testing::Test {
 protected:
  static torch::Tensor empty(c10::SymIntArrayRef size) {
    return torch::empty_symint(size, torch::kCUDA);
  }
  static std::string sizes_of(const torch::Tensor& tensor) { return c10::str(tensor.sym_sizes()); }

  FakeTensorMode mode_;
  SymbolicSizes sizes_;
  c10::SymInt batch_ = sizes_.add({"batch", 1, 64}, 1);
  c10::SymInt seq_ = sizes_.add({"seq", 1, 512}, 16);
};

TEST_F(SymbolicSizesTest, FlowThroughShapeRules) {
  const auto x = empty({batch_, 8});
  EXPECT_EQ(sizes_of(torch::cat({x, empty({seq_, 8}), x})), "[2*batch + seq, 8]");
  EXPECT_EQ(sizes_of(empty({batch_, seq_, 8}).flatten(0, 1).mm(x.t())), "[batch*seq, batch]");
  EXPECT_EQ(
      sizes_of(torch::conv1d(empty({2, 3, seq_}), empty({5, 3, 3}), {}, 2, at::IntArrayRef{1})),
      "[2, 5, (seq + 1)//2]");
  EXPECT_THAT(sizes_.guards(), IsEmpty());
}

TEST_F(SymbolicSizesTest, KeepTheirIdentity) {
  const auto x = empty({batch_, seq_, 8});
  const auto y =
      x.view_symint({-1, 8}).clone().view_symint({batch_, -1, 8}).to(torch::kHalf).relu_();
  EXPECT_TRUE(y.sym_size(0).is_same(batch_));
  EXPECT_TRUE(y.sym_size(1).is_same(seq_));
  EXPECT_TRUE(seq_.clone().is_same(seq_));
}

TEST_F(SymbolicSizesTest, BranchesRecordGuards) {
  EXPECT_TRUE(seq_ <= 1000);
  EXPECT_TRUE(seq_ % 4 == 0);
  EXPECT_THAT(sizes_.guards(), testing::ElementsAre("seq <= 1000", "seq % 4 == 0"));
}

TEST_F(SymbolicSizesTest, ABranchThatCutsTheRangeNamesTheLastOperatorAndTheDimension) {
  const auto x = empty({seq_}).relu();
  EXPECT_THAT([&] { return x.sym_size(0) > 100; },
              ThrowsMessage<c10::ValueError>(AllOf(
                  HasSubstr("aten::relu"), HasSubstr("seq in [1, 512]"), HasSubstr("seq = 101"))));
  EXPECT_THROW(static_cast<void>(seq_ == 77), c10::ValueError);
}

TEST_F(SymbolicSizesTest, AnOperatorThatCutsTheRangeIsNamed) {
  const auto names = [](const char* op) {
    return ThrowsMessage<c10::ValueError>(AllOf(HasSubstr(op), HasSubstr("seq in [1, 512]")));
  };
  EXPECT_THAT([&] { empty({256}).narrow_symint(0, 0, seq_); }, names("aten::narrow"));
  EXPECT_THAT([&] { empty({seq_}) + empty({16}); }, names("aten::add"));
  EXPECT_THAT([&] { empty({seq_, 3}).squeeze(); }, names("aten::squeeze"));
  EXPECT_THAT([&] { empty({seq_, 3}).unbind(); }, names("aten::unbind"));
}

TEST_F(SymbolicSizesTest, ASliceThatMayReachTheEndHasAMinimumInItsSize) {
  EXPECT_EQ(c10::str(empty({256}).slice_symint(0, 0, seq_).sym_size(0)), "min(256, seq)");
  EXPECT_EQ(c10::str(empty({seq_}).slice(0, -4).sym_size(0)), "min(4, seq)");
  EXPECT_THAT([&] { empty({256}).slice_symint(0, 0, seq_) + empty({seq_}); },
              ThrowsMessage<c10::ValueError>(HasSubstr("Declare seq in [1, 256]")));
}

TEST_F(SymbolicSizesTest, AnUndeclaredUpperBoundBecomesAGuard) {
  empty({256}).slice_symint(0, 0, sizes_.add({"length"}, 5));
  EXPECT_THAT(sizes_.guards(), Contains(HasSubstr("256")));
}

TEST_F(SymbolicSizesTest, OnlyStaticDimensionsReadAsIntegers) {
  const auto x = empty({batch_, 8}).relu();
  EXPECT_EQ(x.size(1), 8);
  EXPECT_THAT([&] { x.size(0); },
              ThrowsMessage<c10::ValueError>(AllOf(HasSubstr("batch"), HasSubstr("sym_size"))));
}

TEST_F(SymbolicSizesTest, ModulesMayReadSizesThatTheirCallerMayNot) {
  const torch::NoGradGuard no_grad;
  torch::nn::Sequential model(torch::nn::BatchNorm2d(3), torch::nn::AdaptiveAvgPool2d(1));
  model->to(torch::kCUDA);
  const auto x = empty({batch_, 3, seq_, 4});
  EXPECT_EQ(sizes_of(model->forward(x)), "[batch, 3, 1, 1]");
  EXPECT_THROW(x.sizes(), c10::ValueError);
}

TEST_F(SymbolicSizesTest, ATensorIsContiguousOnlyIfItIsAcrossTheRange) {
  const torch::NoGradGuard no_grad;
  EXPECT_FALSE(empty({2, 8}).slice_symint(1, 0, sizes_.add({"part", 1, 8}, 8)).is_contiguous());
  const c10::SymInt huge = sizes_.add({"huge", 1, int64_t{1} << 40}, 3);
  EXPECT_TRUE(empty({2, huge, huge}).is_contiguous());
}

TEST_F(SymbolicSizesTest, DivideAsCppDoes) {
  EXPECT_EQ(c10::str((-seq_) / 3), "-1*(seq//3)");
  EXPECT_THROW(seq_ / 0, c10::ValueError);
}

TEST_F(SymbolicSizesTest, BadDeclarationsAreRefused) {
  EXPECT_THROW(sizes_.add({"seq", 1, 512}, 17), c10::ValueError);
  EXPECT_THROW(sizes_.add({"seq", 1, 256}, 16), c10::ValueError);
  EXPECT_THROW(sizes_.add({"rows", 4, 8}, 9), c10::ValueError);
  EXPECT_THROW(sizes_.add({"a + b"}, 2), c10::ValueError);
}

// The plain tree, evaluated at every size in range, is the oracle.
TEST(PolynomialTest, SimplifyingAndProvingAgreeWithEvaluation) {
  using symbolic::Formula;
  using symbolic::Op;
  std::mt19937 random(0);
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  const std::vector<Formula> divisors = {
      symbolic::variable({"a", 1, 6, true, 2}), symbolic::variable({"b", 2, 5, true, 2}),
      symbolic::constant(2), symbolic::constant(3), symbolic::constant(4)};
  int proofs = 0;
  for (int round = 0; round < 150; ++round) {
    std::vector<std::pair<Formula, Formula>> pool;
    pool.reserve(divisors.size());
    for (const Formula& leaf : divisors) pool.emplace_back(leaf, leaf);
    for (int step = 0; step < 6; ++step) {
      const Op op = pick(
          std::array{Op::kAdd, Op::kSub, Op::kMul, Op::kFloorDiv, Op::kMod, Op::kMin, Op::kMax});
      const auto left = pool.back();
      const auto right =
          op == Op::kFloorDiv || op == Op::kMod ? pool[random() % divisors.size()] : pick(pool);
      pool.emplace_back(symbolic::tree(op, left.first, right.first),
                        symbolic::simplified(op, left.second, right.second));
    }
    const auto [plain, simple] = pool.back();
    const Formula condition =
        symbolic::tree(pick(std::array{Op::kEq, Op::kNe, Op::kLt, Op::kLe, Op::kGt, Op::kGe}),
                       simple, pick(pool).second);
    const std::optional<bool> proof = symbolic::proven(condition);
    proofs += proof ? 1 : 0;
    for (int64_t index = 0; index < 24; ++index) {
      const symbolic::Point point = {{"a", 1 + (index % 6)}, {"b", 2 + (index / 6)}};
      ASSERT_EQ(evaluate(simple, point), evaluate(plain, point))
          << plain->text << " as " << simple->text;
      ASSERT_TRUE(!proof || *proof == (evaluate(condition, point) != 0)) << condition->text;
    }
  }
  EXPECT_GT(proofs, 30);
}

}  // namespace
}  // namespace fake_tensor
