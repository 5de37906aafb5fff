// Walks the dispatcher. It goes by schemas, not by kernels: this process links no CUDA library, so
// an operator that only CUDA implements has a schema here and nothing else.
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/version.h>

#include <set>

#include "dispatch/core/plan.h"
#include "meta_kernels/exclusions.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using ::testing::Contains;

constexpr std::string_view kNamespace = "aten::";
constexpr bool kIsNewestTorch = TORCH_VERSION_MINOR >= 16;

std::vector<c10::OperatorHandle> aten_operators() {
  auto& dispatcher = c10::Dispatcher::singleton();
  std::vector<c10::OperatorHandle> found;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with(kNamespace)) continue;
    if (const auto op = dispatcher.findSchema(name)) found.push_back(*op);
  }
  return found;
}

enum class Coverage : uint8_t { kRule, kLibtorch, kExcluded, kMissing };

Coverage coverage_of(const c10::OperatorHandle& op) {
  const Plan& plan = plan_for(op);
  if (plan.rule != nullptr) return Coverage::kRule;
  if (plan.kernel != Kernel::kNone) return Coverage::kLibtorch;
  return meta::exclusion_reason(plan.signature.name).empty() ? Coverage::kMissing
                                                             : Coverage::kExcluded;
}

std::set<std::string> names_with(Coverage coverage) {
  std::set<std::string> names;
  for (const auto& op : aten_operators()) {
    if (coverage_of(op) == coverage) names.insert(plan_for(op).name);
  }
  return names;
}

// The operators that take their traits from this row, and also its rule if it has one.
std::vector<const Plan*> plans_of(const meta::Row* row) {
  static const std::vector<c10::OperatorHandle> operators = aten_operators();
  std::vector<const Plan*> plans;
  for (const auto& op : operators) {
    const Plan& plan = plan_for(op);
    if (plan.row == row && (!row->rule || plan.rule != nullptr)) plans.push_back(&plan);
  }
  return plans;
}

bool is_called(const Plan& plan, std::string_view name) {
  const std::string own = plan.op.operator_name().name.substr(kNamespace.size());
  const std::string overload =
      plan.signature.overload.empty() ? "default" : plan.signature.overload;
  return name == plan.signature.name || name == own || name == own + "." + overload;
}

// Other libraries define those, so this process does not have them.
bool is_outside_aten(const meta::Row* row) {
  return absl::StrContains(std::string(row->names), "::");
}

bool is_for_older_torch(const meta::Row* row) { return row->names == "cholesky"; }

TEST(Coverage, EveryOperatorIsServedOrExcluded) {
  EXPECT_EQ(absl::StrJoin(names_with(Coverage::kMissing), " "), "")
      << "these need a rule in meta_kernels/ or a row in meta_kernels/exclusions.cpp";
}

TEST(Coverage, TheWalkReachesOperatorsThatOnlyCudaHas) {
  const auto with_rules = names_with(Coverage::kRule);
  EXPECT_THAT(with_rules, Contains("aten::cudnn_batch_norm"));
  EXPECT_THAT(with_rules, Contains("aten::_flash_attention_forward"));
}

TEST(Coverage, EveryNameInARowReachesAnOperator) {
  if (!kIsNewestTorch) GTEST_SKIP() << "some rows are for operators that this torch lacks";
  for (const meta::Row* row : meta::all_rows()) {
    if (is_outside_aten(row) || is_for_older_torch(row)) continue;
    const std::vector<const Plan*> plans = plans_of(row);
    for (const std::string_view name : meta::names_in(row->names)) {
      EXPECT_TRUE(
          std::ranges::any_of(plans, [&](const Plan* plan) { return is_called(*plan, name); }))
          << name << " is misspelt, decomposes before any rule, or is covered by other rows";
    }
  }
}

TEST(Coverage, EveryArgumentThatATraitNamesExists) {
  if (!kIsNewestTorch) GTEST_SKIP() << "some rows are for operators that this torch lacks";
  for (const meta::Row* row : meta::all_rows()) {
    if (is_outside_aten(row)) continue;
    const meta::Traits& traits = row->traits;
    std::set<std::string> tensors{"*"};
    for (const Plan* plan : plans_of(row)) {
      for (const TensorArgument& tensor : plan->tensors)
        tensors.insert(plan->signature.arguments[tensor.position]);
    }
    for (const std::string_view names :
         {traits.same_device, traits.cpu_scalar, traits.on_cpu, traits.anywhere,
          traits.indices.argument, traits.only_writes}) {
      if (names.empty()) continue;
      for (const std::string_view name : meta::names_in(names)) {
        EXPECT_THAT(tensors, Contains(name)) << "in the row of " << row->names;
      }
    }
  }
}

TEST(Coverage, NoNameIsClaimedTwice) {
  std::set<std::string_view> claimed;
  for (const meta::Row* row : meta::all_rows()) {
    for (const auto name : meta::names_in(row->names))
      EXPECT_TRUE(claimed.insert(name).second) << name;
  }
}

TEST(Coverage, EveryExclusionIsNeeded) {
  if (!kIsNewestTorch) GTEST_SKIP() << "some rows are for operators that this torch lacks";
  std::vector<std::string> excluded;
  for (const auto& op : aten_operators()) {
    if (coverage_of(op) == Coverage::kExcluded) excluded.push_back(plan_for(op).signature.name);
  }
  for (const meta::Exclusion& row : meta::exclusions()) {
    for (const std::string_view pattern : meta::names_in(row.names)) {
      const auto matches = [&](const std::string& name) {
        return meta::matches_exclusion(pattern, name);
      };
      EXPECT_TRUE(std::ranges::any_of(excluded, matches)) << pattern << " excludes nothing";
    }
  }
}

}  // namespace
}  // namespace fake_tensor::dispatch
