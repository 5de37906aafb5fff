#include "dispatch/core/plan.h"

#include <absl/container/flat_hash_map.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/core/locks.h"
#include "meta_kernels/cuda/limits.h"
#include "meta_kernels/exclusions.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using Key = c10::DispatchKey;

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
  const meta::Traits& traits = plan.traits;
  plan.argument_count = arguments.size();
  for (int position = 0; position < std::ssize(arguments); ++position) {
    const c10::Argument& argument = arguments[position];
    const std::string& name = argument.name();
    const c10::TypeKind kind = without_optional(argument.type())->kind();
    if (holds_tensors(argument.type())) {
      const bool written = (is_written(argument) && !traits.writes_nothing) ||
                           (traits.updates_statistics && name.starts_with("running_"));
      plan.tensors.push_back({
          .position = static_cast<uint16_t>(position),
          .is_list = kind == c10::TypeKind::ListType,
          .written = written,
          .read = !argument.is_out() && !(position == 0 && traits.ignores_self) &&
                  name != traits.only_writes,
      });
      plan.writes |= written;
    }
    if (kind == c10::TypeKind::DeviceObjType) plan.device = position;
    if (kind == c10::TypeKind::GeneratorType) plan.generator = position;
    if (name == "layout" && kind == c10::TypeKind::IntType) plan.layout = position;
    if (name == "pin_memory" && kind == c10::TypeKind::BoolType) plan.pin_memory = position;
    const bool writes_in_training = traits.updates_statistics || !traits.only_writes.empty();
    if (name == "training" && writes_in_training && plan.signature.outs.empty() &&
        !plan.signature.in_place) {
      plan.training = position;
    }
  }
  // Their `device` is the one to pin for, and not where they run.
  if (traits.special == Special::kPin || traits.special == Special::kIsPinned) {
    plan.device = Plan::kAbsent;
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

std::pair<Kernel, const c10::KernelFunction*> kernel_of(const Plan& plan) {
  if (plan.name.starts_with("c10d::")) return {Kernel::kCollective, nullptr};
  if (!plan.name.starts_with("aten::")) return {Kernel::kUser, nullptr};
  const auto compiled = [&](Key key) { return compat::compiled_kernel(plan.op, key); };
  if (const auto* kernel = compiled(Key::Meta)) return {Kernel::kMeta, kernel};
  const bool is_nested = meta::exclusion_reason(plan.signature.name) == meta::kNested;
  for (const Key key :
       {Key::CompositeExplicitAutogradNonFunctional, Key::CompositeExplicitAutograd}) {
    if (const auto* kernel = is_nested ? nullptr : compiled(key)) {
      return {plan.traits.runs_on_meta ? Kernel::kMeta : Kernel::kComposite, kernel};
    }
  }
  const auto* kernel = compiled(Key::CompositeImplicitAutograd);
  if (kernel == nullptr) return {Kernel::kNone, nullptr};
  const bool has_own =
      compiled(Key::CPU) != nullptr || plan.op.hasKernelForDispatchKey(Key::Autograd);
  return {has_own ? Kernel::kComposite : Kernel::kDecomposition, kernel};
}

void read_row(Plan& plan) {
  const auto [row, names_overload] = meta::find_row(plan.op.schema());
  plan.row = row;
  if (plan.name.starts_with("aten::"))
    plan.check_limits = meta::cuda::limits_of(plan.signature.name);
  if (row != nullptr) plan.traits = row->traits;
  std::tie(plan.kernel, plan.function) = kernel_of(plan);
  // A generated overload calls a written one and copies its result, which may change the layout.
  const bool forwards = plan.kernel == Kernel::kDecomposition || plan.op.hasTag(at::Tag::generated);
  if (row != nullptr && row->rule && (!forwards || names_overload)) plan.rule = &row->rule;
}

void read_tags(Plan& plan) {
  using enum meta::Values;
  plan.traits.changes_metadata |= plan.op.hasTag(at::Tag::inplace_view);
  plan.pointwise = plan.op.hasTag(at::Tag::pointwise);
  plan.is_foreach = plan.name.starts_with("aten::_foreach_");
  plan.talks_to_ranks =
      plan.name.substr(0, plan.name.find(':')).find("c10d") != std::string::npos ||
      plan.name.starts_with("_dtensor::") || plan.name.starts_with("symm_mem::");
  plan.on_components = plan.rule == nullptr && plan.name.starts_with("aten::") &&
                       meta::exclusion_reason(plan.signature.name) == meta::kOnParts;
  plan.random = plan.op.hasTag(at::Tag::nondeterministic_seeded) || plan.generator != Plan::kAbsent;
  plan.copies = plan.traits.values == kCopied || plan.traits.values == kConstant ||
                plan.traits.values == kSameBytes || plan.op.hasTag(at::Tag::view_copy);
}

Placement placement_of(const TensorArgument& argument, const Plan& plan) {
  const auto among = [&](std::string_view names) {
    return names == "*" ? !argument.written
                        : meta::lists(names, plan.signature.arguments[argument.position]);
  };
  if (among(plan.traits.anywhere)) return Placement::kAnywhere;
  if (among(plan.traits.on_cpu)) return Placement::kOrCpu;
  if (among(plan.traits.any_scalar)) return Placement::kOrAnyScalar;
  if (among(plan.traits.cpu_scalar)) return Placement::kOrCpuScalar;
  if (among(plan.traits.same_device)) return Placement::kSameDevice;
  if ((plan.pointwise || plan.is_foreach) && !argument.written) return Placement::kOrCpuScalar;
  // Only the real kernel of a user's operator knows what it accepts, and the calls that a composite
  // makes are checked one by one.
  const bool unchecked = plan.kernel == Kernel::kUser || plan.kernel == Kernel::kCollective ||
                         (plan.kernel == Kernel::kComposite && plan.rule == nullptr);
  return unchecked || plan.device != Plan::kAbsent ? Placement::kAnywhere : Placement::kSameDevice;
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
    const auto found = current_.extract(&op.operator_name());
    if (found.empty()) return;
    found.mapped()->is_unloaded = true;
    ++generation;
  }

  static inline std::atomic<uint64_t> generation = 1;

 private:
  SpinLock mutex_;
  absl::flat_hash_map<const void*, const Plan*> current_;
  std::vector<std::unique_ptr<Plan>> all_;
  std::optional<c10::RegistrationHandleRAII> registration_;
};

}  // namespace

Plan::Plan(const c10::OperatorHandle& handle)
    : op(handle), name(c10::toString(handle.operator_name())), signature(handle.schema()) {
  read_row(*this);
  read_arguments(*this);
  read_results(*this);
  read_tags(*this);
  for (TensorArgument& tensor : tensors) tensor.placement = placement_of(tensor, *this);
}

const c10::IValue& Plan::argument(c10::ArrayRef<c10::IValue> arguments,
                                  std::string_view called) const {
  static const c10::IValue none;
  const size_t position = signature.position_of(called);
  return position < arguments.size() ? arguments[position] : none;
}

bool Plan::draws_random_numbers(c10::ArrayRef<c10::IValue> arguments) const {
  for (size_t position = 0; random && position < argument_count; ++position) {
    const std::string& called = signature.arguments[position];
    const c10::IValue& value = arguments[position];
    if (called.starts_with("dropout") && value.isDouble()) return value.toDouble() != 0;
    if (called.starts_with("train") && value.isBool() && !value.toBool()) return false;
  }
  return random;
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

}  // namespace fake_tensor::dispatch
