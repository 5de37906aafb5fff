#include "dispatch/plan.h"

#include <absl/container/flat_hash_map.h>

#include "dispatch/device_rules.h"
#include "dispatch/exclusions.h"
#include "dispatch/libtorch_kernels.h"
#include "dispatch/machine/traffic.h"
#include "dispatch/values/index_ranges.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

// What schemas and tags do not say.

constexpr std::string_view kCopies =
    "_to_copy clone copy copy_ _foreach_copy _foreach_clone _copy_from _lazy_clone _pin_memory "
    "_reshape_copy cat stack _stack _chunk_cat repeat fill zero _foreach_zero zeros ones full "
    "zeros_like ones_like full_like new_zeros new_ones new_full _efficientzerotensor";
constexpr std::string_view kUninitialized =
    "empty empty_strided empty_permuted empty_like new_empty new_empty_strided";
constexpr std::string_view kIgnoreInputData =
    "empty_like new_empty new_empty_strided zeros_like ones_like full_like new_zeros new_ones "
    "new_full rand_like randn_like randint_like";
constexpr std::string_view kOverwriteSelf =
    "copy_ _foreach_copy_ fill_ zero_ _foreach_zero_ uniform_ normal_ random_ bernoulli_ cauchy_ "
    "exponential_ geometric_ log_normal_";
constexpr std::string_view kTakeRealSource =
    "_to_copy copy_ _foreach_copy_ _pin_memory lift_fresh_copy detach alias";
// What AccumulateGrad calls to store or to add a gradient.
constexpr std::string_view kAccumulate = "detach clone new_empty_strided add.Tensor add_.Tensor";
constexpr std::string_view kMayWriteOverlapping =
    "fill zero _foreach_zero masked_fill index_put _index_put_impl index_fill";
constexpr std::string_view kRejectAliasedInput =
    "index_copy index_add index_reduce index_select index gather scatter scatter_add "
    "scatter_reduce take put masked_select index_put _index_put_impl cat linalg_cross kthvalue";
// These update their running statistics, although their schemas mark no argument as written.
constexpr std::string_view kUpdateStatistics =
    "native_batch_norm cudnn_batch_norm batch_norm_update_stats batch_norm_gather_stats "
    "batch_norm_gather_stats_with_counts _native_batch_norm_legit";
constexpr std::string_view kWriteNothing = "record_stream";
// Their composite kernels copy a TensorImpl, and expect PyTorch's own state beside the Fake key.
constexpr std::string_view kNeedMetaTwins = "alias.default _unsafe_view.default";
// Their answers depend on global flags, or on which storage a tensor has.
constexpr std::string_view kUncacheable = "_fused_sdp_choice mkldnn_rnn_layer is_set_to _print";

constexpr std::pair<std::string_view, Special> kSpecials[] = {
    {"empty.memory_format", Special::kEmpty}, {"_to_copy.default", Special::kMove},
    {"lift_fresh lift", Special::kLift},      {"set_", Special::kSet},
    {"_pin_memory", Special::kPin},           {"is_pinned", Special::kIsPinned},
};

bool holds_tensors(const c10::TypePtr& type) {
  const auto inner = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType ||
         std::any_of(inner.begin(), inner.end(), holds_tensors);
}

const c10::TypePtr& without_optional(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::OptionalType ? type->containedTypes()[0] : type;
}

bool is_written(const c10::Argument& argument) {
  const c10::AliasInfo* alias = argument.alias_info();
  if (alias == nullptr) return false;
  return alias->isWrite() ||
         (!alias->containedTypes().empty() && alias->containedTypes().front().isWrite());
}

void read_arguments(Plan& plan) {
  const auto& arguments = plan.op.schema().arguments();
  const bool updates_statistics = plan.is_one_of(kUpdateStatistics);
  const bool overwrites_self =
      plan.is_one_of(kOverwriteSelf) || plan.name == "fake_tensor::trunc_normal_";
  plan.argument_count = arguments.size();
  for (int position = 0; position < std::ssize(arguments); ++position) {
    const c10::Argument& argument = arguments[position];
    const std::string& name = argument.name();
    const c10::TypeKind kind = without_optional(argument.type())->kind();
    if (holds_tensors(argument.type())) {
      const bool written = (is_written(argument) && !plan.is_one_of(kWriteNothing)) ||
                           (updates_statistics && name.starts_with("running_"));
      plan.tensors.push_back({
          .position = static_cast<uint16_t>(position),
          .is_list = kind == c10::TypeKind::ListType,
          .written = written,
          .overwritten = argument.is_out() || (position == 0 && overwrites_self),
      });
      plan.writes |= written;
    }
    if (kind == c10::TypeKind::DeviceObjType) plan.device = position;
    if (kind == c10::TypeKind::GeneratorType) plan.generator = position;
    if (name == "layout" && kind == c10::TypeKind::IntType) plan.layout = position;
    if (name == "pin_memory" && kind == c10::TypeKind::BoolType) plan.pin_memory = position;
    if (name == "training" && updates_statistics && plan.signature.outs.empty()) {
      plan.training = position;
    }
  }
}

void read_results(Plan& plan) {
  const auto& arguments = plan.op.schema().arguments();
  for (const c10::Argument& result : plan.op.schema().returns()) {
    const auto same = std::find_if(arguments.begin(), arguments.end(), [&](const auto& argument) {
      return is_written(result) && is_written(argument) &&
             argument.alias_info()->beforeSets() == result.alias_info()->beforeSets();
    });
    plan.returned_arguments.push_back(
        same == arguments.end() ? Plan::kAbsent : static_cast<int>(same - arguments.begin()));
    plan.returns_tensors |= holds_tensors(result.type());
    plan.is_view |= result.alias_info() != nullptr && !is_written(result);
  }
}

void choose_server(Plan& plan) {
  if (!plan.name.starts_with("aten::")) {
    plan.kernel = Kernel::kUser;
    plan.cacheable = false;
    return;
  }
  std::tie(plan.kernel, plan.function) = libtorch_kernel(plan.op);
  if (plan.is_one_of(kNeedMetaTwins)) plan.kernel = Kernel::kMeta;
  const std::string_view full_name = std::string_view(plan.op.schema().name()).substr(6);
  const meta::FoundRule found = meta::find_rule(full_name, plan.signature);
  // A generated overload calls a written one and copies its result, so its layout is not that
  // one's.
  const bool forwards = plan.kernel == Kernel::kDecomposition || plan.op.hasTag(at::Tag::generated);
  if (!forwards || found.names_overload) plan.rule = found.rule;
}

void read_traits(Plan& plan) {
  plan.changes_metadata = plan.op.hasTag(at::Tag::inplace_view) ||
                          plan.is_one_of("resize_as_ _resize_output_ set_ shallow_copy_data_");
  plan.cacheable &= !plan.changes_metadata && !plan.is_one_of(kUncacheable);
  plan.pointwise = plan.op.hasTag(at::Tag::pointwise);
  plan.random = plan.op.hasTag(at::Tag::nondeterministic_seeded) || plan.generator != Plan::kAbsent;
  plan.uninitialized = plan.is_one_of(kUninitialized);
  plan.copies = plan.is_one_of(kCopies) || plan.op.hasTag(at::Tag::view_copy);
  plan.ignores_input_data = plan.is_one_of(kIgnoreInputData);
  plan.takes_real_source = plan.is_one_of(kTakeRealSource);
  plan.gives_verdict = plan.is_one_of("_is_all_true");
  plan.accumulates_gradients = plan.is_one_of(kAccumulate);
  plan.may_write_overlapping = plan.changes_metadata || plan.is_one_of(kMayWriteOverlapping);
  plan.rejects_aliased_input = plan.is_one_of(kRejectAliasedInput);
  if (plan.is_one_of("bitwise_and logical_and")) plan.logic = Logic::kAnd;
  if (plan.is_one_of("bitwise_or logical_or")) plan.logic = Logic::kOr;
  for (const auto& [names, special] : kSpecials) {
    if (plan.is_one_of(names)) plan.special = special;
  }
  // Their `device` is the one to pin for, and not where they run.
  if (plan.special == Special::kPin || plan.special == Special::kIsPinned) {
    plan.device = Plan::kAbsent;
  }
}

// Plans are keyed on the address of the operator's name, which another operator may get after a
// library is unloaded. They are never freed, since unknown values point at them.
class Plans : public c10::OpRegistrationListener {
 public:
  static Plans& instance() {
    static Plans* const plans = [] {
      auto listener = std::make_unique<Plans>();
      Plans* kept = listener.get();
      kept->registration_.emplace(
          c10::Dispatcher::singleton().addRegistrationListener(std::move(listener)));
      return kept;
    }();
    return *plans;
  }

  const Plan& find(const c10::OperatorHandle& op) {
    const std::lock_guard lock(mutex_);
    const Plan*& plan = current_[&op.operator_name()];
    if (plan == nullptr) plan = all_.emplace_back(std::make_unique<Plan>(op)).get();
    return *plan;
  }

  void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override {}
  void onOperatorDeregistered(const c10::OperatorHandle& op) override {
    const std::lock_guard lock(mutex_);
    if (current_.erase(&op.operator_name()) > 0) ++generation;
  }

  static inline std::atomic<uint64_t> generation = 1;

 private:
  std::mutex mutex_;
  absl::flat_hash_map<const void*, const Plan*> current_;
  std::vector<std::unique_ptr<Plan>> all_;
  std::optional<c10::RegistrationHandleRAII> registration_;
};

}  // namespace

Plan::Plan(const c10::OperatorHandle& handle)
    : op(handle), name(c10::toString(handle.operator_name())), signature(handle.schema()) {
  read_arguments(*this);
  read_results(*this);
  choose_server(*this);
  read_traits(*this);
  assign_placements(*this);
  traffic = traffic_of(*this);
  index_range = index_range_of(*this);
}

bool Plan::is_one_of(std::string_view names) const {
  if (!name.starts_with("aten::")) return false;
  // Each of the three spellings begins with the shortest, which most lists do not have at all.
  if (names.find(signature.name) == std::string_view::npos) return false;
  const std::string full_name = op.schema().name().substr(6);
  const std::string overload =
      full_name + "." + (signature.overload.empty() ? "default" : signature.overload);
  return std::ranges::any_of(meta::names_in(names), [&](std::string_view listed) {
    return listed == signature.name || listed == full_name || listed == overload;
  });
}

const Plan& plan_for(const c10::OperatorHandle& op) {
  // Plain data, so that it needs no lock and stays usable while the thread exits.
  struct Slot {
    const void* key;
    const Plan* plan;
    uint64_t generation;
  };
  constexpr int kBits = 9;
  thread_local Slot recent[1 << kBits];

  const void* key = &op.operator_name();
  const uint64_t generation = Plans::generation.load(std::memory_order_relaxed);
  Slot& slot = recent[(reinterpret_cast<uintptr_t>(key) * 0x9E3779B97F4A7C15U) >> (64 - kBits)];
  if (slot.key != key || slot.generation != generation) {
    slot = {key, &Plans::instance().find(op), generation};
  }
  return *slot.plan;
}

Coverage coverage_of(const c10::OperatorHandle& op) {
  const Plan& plan = plan_for(op);
  if (plan.rule != nullptr) return Coverage::kRule;
  if (plan.kernel != Kernel::kNone) return Coverage::kLibtorch;
  return exclusion_reason(plan).empty() ? Coverage::kMissing : Coverage::kExcluded;
}

}  // namespace fake_tensor::dispatch
