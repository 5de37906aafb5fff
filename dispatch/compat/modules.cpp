#include "dispatch/compat/modules.h"

#include <absl/cleanup/cleanup.h>
#include <torch/nn/modules/container/sequential.h>

#include <list>

#include "dispatch/compat/per_thread.h"
#include "dispatch/compat/redirect.h"

namespace fake_tensor::compat {
namespace {

using torch::nn::AnyModule;
using torch::nn::AnyModulePlaceholder;
using torch::nn::Module;

struct Running {
  std::vector<ModuleCall> calls;
  uint64_t count = 0;
};

// One signature serves all methods that are followed. Each takes its object and at most eight
// pointers or integers, and builds its result in memory that the caller names, as a function must
// for any type with a destructor. The arguments and the result are only passed on.
struct AnyResult {
  ~AnyResult() {}  // NOLINT(modernize-use-equals-default): it must not be trivial
};
using AnyMethod = AnyResult(void*, void*, void*, void*, void*, void*, void*, void*, void*);

struct Followed {
  void* original;
  void (*notify)(const void* object, bool has_ended);
};
constexpr size_t kMostMethods = 160;
std::array<Followed, kMostMethods> followed;

template <typename... Arguments>
[[gnu::noinline]] AnyResult call_followed(const Followed& method, void* object, Arguments... rest) {
  method.notify(object, /*has_ended=*/false);
  const absl::Cleanup end = [&] { method.notify(object, /*has_ended=*/true); };
  return reinterpret_cast<AnyMethod*>(method.original)(object, rest...);
}

// A replacement is not told which method it stands for, so each needs a function of its own.
template <size_t kIndex, typename... Arguments>
AnyResult stand_in(Arguments... arguments) {
  return call_followed(followed[kIndex], arguments...);
}

template <size_t... kIndex>
constexpr std::array<AnyMethod*, kMostMethods> stand_ins(std::index_sequence<kIndex...> /*all*/) {
  return {static_cast<AnyMethod*>(&stand_in<kIndex>)...};
}

void follow_methods(const std::vector<std::string>& names, void (*notify)(const void*, bool)) {
  static std::mutex mutex;
  static size_t count = 0;
  constexpr auto kStandIns = stand_ins(std::make_index_sequence<kMostMethods>());
  const std::lock_guard lock(mutex);
  for (const std::string& name : names) {
    Followed& method = followed.at(count);
    method.notify = notify;
    replace_function(libtorch_symbol(name.c_str()), reinterpret_cast<void*>(kStandIns.at(count++)),
                     &method.original, Callers::kOnlyOthers);
  }
  finish_redirects();
}

// A class that derives from one of libtorch's may do more than the `forward` that it calls.
void on_forward(const void* object, bool has_ended) {
  const auto& module = *static_cast<const Module*>(object);
  if (!std::string_view(typeid(module).name()).starts_with("N5torch2nn")) return;
  has_ended ? leave_module() : enter_module(module);
}

void (*around_each_move)(const Module&, c10::function_ref<void()>) = nullptr;

template <typename... Arguments>
void move_module(void (*original)(Module*, Arguments...), Module* module, Arguments... arguments) {
  around_each_move(*module, [&] { original(module, arguments...); });
}

using Content = std::unique_ptr<AnyModulePlaceholder>;
Content& content_of(AnyModule& module);

// An explicit instantiation may name a private member.
template <auto kContent>
struct AnyModuleAccess {
  friend Content& content_of(AnyModule& module) { return module.*kContent; }
};
template struct AnyModuleAccess<&AnyModule::content_>;

struct FollowedContent final : AnyModulePlaceholder {
  explicit FollowedContent(Content own)
      : AnyModulePlaceholder(own->type_info), inner(std::move(own)) {}

  torch::nn::AnyValue forward(std::vector<torch::nn::AnyValue>&& arguments) override {
    enter_module(*inner->ptr());
    const absl::Cleanup leave = &leave_module;
    return inner->forward(std::move(arguments));
  }
  std::shared_ptr<Module> ptr() override { return inner->ptr(); }
  Content copy() const override { return inner->copy(); }
  Content clone_module(std::optional<c10::Device> device) const override {
    return inner->clone_module(device);
  }

  Content inner;
};

class FollowedSequential {
 public:
  explicit FollowedSequential(torch::nn::SequentialImpl& sequential) : sequential_(sequential) {
    for (AnyModule& each : sequential_) {
      content_of(each) = std::make_unique<FollowedContent>(std::move(content_of(each)));
    }
  }
  FollowedSequential(const FollowedSequential&) = delete;
  FollowedSequential& operator=(const FollowedSequential&) = delete;
  ~FollowedSequential() {
    for (AnyModule& each : sequential_) {
      auto* ours = dynamic_cast<FollowedContent*>(content_of(each).get());
      if (ours != nullptr) content_of(each) = Content(std::move(ours->inner));
    }
  }

 private:
  torch::nn::SequentialImpl& sequential_;
};

}  // namespace

const std::vector<ModuleCall>& running_modules() { return per_thread<Running>().calls; }

void enter_module(const Module& module) {
  Running& running = per_thread<Running>();
  running.calls.push_back({&module, ++running.count});
}

void leave_module() { per_thread<Running>().calls.pop_back(); }

void follow_forwards() {
  static std::once_flag once;
  std::call_once(
      once, [] { follow_methods(libtorch_symbols("_ZN5torch2nn", "7forwardE"), &on_forward); });
}

std::shared_ptr<void> follow_sequentials(const Module& root) {
  auto all = std::make_shared<std::list<FollowedSequential>>();
  const auto follow = [&](const Module& module) {
    if (const auto* sequential = module.as<torch::nn::Sequential>()) {
      all->emplace_back(const_cast<torch::nn::SequentialImpl&>(*sequential));
    }
  };
  follow(root);
  for (const auto& module : root.modules(/*include_self=*/false)) follow(*module);
  return all;
}

void follow_training(void (*around_move)(const Module&, c10::function_ref<void()>),
                     void (*on_step)(const void*, bool)) {
  around_each_move = around_move;
  redirect<&move_module<c10::Device, bool>>("_ZN5torch2nn6Module2toEN3c106DeviceEb");
  redirect<&move_module<c10::Device, c10::ScalarType, bool>>(
      "_ZN5torch2nn6Module2toEN3c106DeviceENS2_10ScalarTypeEb");
  follow_methods(libtorch_symbols("_ZN5torch5optim", "4stepESt8function"), on_step);
}

}  // namespace fake_tensor::compat
