#include "dispatch/values/settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "dispatch/compat/redirect.h"
#include "dispatch/core/locks.h"

namespace fake_tensor::dispatch {
namespace {

using at::Context;

// Null while the process's own settings hold.
thread_local const Settings* in_use = nullptr;

c10::ScalarType scalar_type(c10::ScalarType (*original)()) {
  return in_use != nullptr ? in_use->global.default_dtype : original();
}

// NOLINTBEGIN(readability-const-return-type): they are libtorch's signatures
const caffe2::TypeMeta dtype(const caffe2::TypeMeta (*original)()) {
  return in_use != nullptr ? c10::scalarTypeToTypeMeta(in_use->global.default_dtype) : original();
}

const caffe2::TypeMeta complex_dtype(const caffe2::TypeMeta (*original)()) {
  if (in_use == nullptr) return original();
  const c10::ScalarType real = in_use->global.default_dtype;
  return c10::scalarTypeToTypeMeta(real == c10::kBFloat16 ? c10::kComplexFloat
                                                          : c10::toComplexType(real));
}
// NOLINTEND(readability-const-return-type)

template <bool Settings::Global::*kFlag>
bool flag(bool (*original)(const Context*), const Context* self) {
  return in_use != nullptr ? in_use->global.*kFlag : original(self);
}

const compat::Precisions* precisions() {
  return in_use != nullptr && in_use->has_precisions ? &in_use->global.float32_precisions : nullptr;
}

// Most programs never need this, and so their real operators do not pay for it.
void redirect_getters() {
  static std::once_flag once;
  std::call_once(once, [] {
    using enum compat::Callers;
    compat::redirect<&scalar_type>(&c10::get_default_dtype_as_scalartype, kOnlyOthers);
    compat::redirect<&dtype>(&c10::get_default_dtype, kOnlyOthers);
    compat::redirect<&complex_dtype>(&c10::get_default_complex_dtype, kOnlyOthers);
    compat::redirect<&flag<&Settings::Global::uses_mkldnn>>(compat::kUsesMkldnn);
    compat::redirect<&flag<&Settings::Global::is_deterministic>>(compat::kIsDeterministic);
    compat::redirect_onednn_precisions(&precisions);
    compat::finish_redirects();
  });
  compat::check_redirects();
}

void use_threads(int count) {
  if (count != at::get_num_threads()) at::set_num_threads(count);
}

}  // namespace

Settings Settings::now(bool multiplies) {
  const Context& context = at::globalContext();
  Settings settings{{c10::get_default_dtype_as_scalartype(),
                     context.userEnabledMkldnn(),
                     context.deterministicAlgorithms(),
                     {}},
                    multiplies,
                    at::get_num_threads(),
                    {}};
  if (multiplies) settings.global.float32_precisions = compat::onednn_precisions();
  fegetmode(&settings.floating_point);
  return settings;
}

UsingSettings::UsingSettings(const Settings& settings)
    : before_(Settings::now(settings.has_precisions)), outer_(in_use) {
  if (settings.global != before_.global) {
    redirect_getters();
    in_use = &settings;
  }
  // A forked child lacks the threads that OpenMP started in its parent, and would wait for them.
  use_threads(fork_depth > 1 ? 1 : settings.threads);
  fesetmode(&settings.floating_point);
}

UsingSettings::~UsingSettings() {
  fesetmode(&before_.floating_point);
  use_threads(before_.threads);
  in_use = outer_;
}

}  // namespace fake_tensor::dispatch
