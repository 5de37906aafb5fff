#include "fake_tensor/modules.h"

#include <absl/container/flat_hash_map.h>
#include <torch/nn/module.h>

#include <set>

#include "dispatch/compat/modules.h"
#include "dispatch/report/reports.h"

namespace fake_tensor {
namespace {

using torch::nn::Module;

// A module's name is its path from the one that was moved to a GPU, as in "layers.3.mlp".
class ModuleNames {
 public:
  static ModuleNames& instance() {
    static auto* const names = new ModuleNames();
    return *names;
  }

  void add_children_of(const Module& root) {
    const auto children = root.named_modules("", /*include_self=*/false);
    const std::lock_guard lock(lock_);
    absl::erase_if(paths_, [](const auto& entry) { return entry.second.first.expired(); });
    for (const auto& child : children)
      paths_[child.value().get()] = {child.value(), kept(child.key())};
  }

  // One without a path has the name of its class.
  const char* of(const Module& module) {
    const std::lock_guard lock(lock_);
    const auto found = paths_.find(&module);
    if (found != paths_.end() && !found->second.first.expired()) return found->second.second;
    return kept(module.name());
  }

 private:
  const char* kept(const std::string& text) { return texts_.insert(text).first->c_str(); }

  dispatch::SpinLock lock_;
  std::set<std::string> texts_;
  absl::flat_hash_map<const Module*, std::pair<std::weak_ptr<Module>, const char*>> paths_;
};

dispatch::Site running_module(bool with_module) {
  if (!with_module || compat::running_modules().empty()) return {};
  return {.module = ModuleNames::instance().of(*compat::running_modules().back().module)};
}

dispatch::Profiler* current_profile() {
  dispatch::Mode* mode = dispatch::current_mode();
  return mode != nullptr && mode->options.profile ? &reports_of(*mode).profile : nullptr;
}

// Module::to calls itself for each child, so each weight is allocated while its module runs.
void around_move(const Module& module, c10::function_ref<void()> move) {
  dispatch::Profiler* profile = current_profile();
  if (profile == nullptr) return move();
  if (compat::running_modules().empty()) ModuleNames::instance().add_children_of(module);
  const ModuleScope scope(module);
  move();
  for (const at::Tensor& parameter : module.parameters(/*recurse=*/false)) {
    if (parameter.defined()) profile->classify(parameter, PeakMemory::kParameters);
  }
  for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) {
    if (buffer.defined()) profile->classify(buffer, PeakMemory::kOther);
  }
}

// With several optimizers, a training step lasts until one of them steps again.
void on_step(const void* optimizer, bool has_ended) {
  dispatch::Profiler* profile = current_profile();
  if (profile == nullptr) return;
  profile->clock.in_optimizer = !has_ended;
  if (!has_ended) return;
  thread_local std::set<const void*> stepped;
  if (stepped.contains(optimizer) || profile->steps() == 0) stepped.clear();
  profile->end_step(/*extends_last=*/!stepped.empty());
  stepped.insert(optimizer);
}

}  // namespace

ModuleScope::ModuleScope(const Module& module) { compat::enter_module(module); }

ModuleScope::~ModuleScope() { compat::leave_module(); }

void internal::follow_modules() {
  static std::once_flag once;
  std::call_once(once, [] {
    compat::follow_forwards();
    compat::follow_training(&around_move, &on_step);
    const bool has_python = dispatch::host().raise != nullptr;
    if (!has_python) dispatch::host().locate = &running_module;
  });
}

}  // namespace fake_tensor
