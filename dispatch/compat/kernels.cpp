#include "dispatch/compat/kernels.h"

#include "dispatch/compat/redirect.h"

#if __has_include(<ATen/FakeTensor.h>)
#include <ATen/FakeTensor.h>
#endif

namespace fake_tensor::compat {
namespace {

// The dispatcher keeps covered kernels, and has no public way to them. An explicit instantiation
// may name a private member, so these two stop compiling if an upgrade renames one.
const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& op);
using Kernels = ska::flat_hash_map<c10::DispatchKey, std::list<c10::impl::AnnotatedKernel>>;
const Kernels& kernels_of(const c10::impl::OperatorEntry& entry);

template <auto kDefinition, auto kKernels>
struct PrivateAccess {
  friend const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& op) {
    return (op.*kDefinition)->op;
  }
  friend const Kernels& kernels_of(const c10::impl::OperatorEntry& entry) {
    return entry.*kKernels;
  }
};
template struct PrivateAccess<&c10::OperatorHandle::operatorDef_,
                              &c10::impl::OperatorEntry::kernels_>;

// While Python handles a call, libtorch switches off all keys that come before Python's.
void exclude_keys(void (*original)(void*, c10::DispatchKeySet), void* guard,
                  c10::DispatchKeySet keys) {
  using Keys = c10::DispatchKeySet;
  constexpr Keys kBeforePython =
      Keys(Keys::FULL) ^
      (Keys(Keys::FULL_AFTER, c10::DispatchKey::Python) | Keys(c10::DispatchKey::Python));
  original(guard, keys == kBeforePython ? keys.remove(c10::DispatchKey::Fake) : keys);
}

}  // namespace

// The oldest registration, if it was made in C++: only those have an inferred schema.
const c10::KernelFunction* compiled_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
  const Kernels& kernels = kernels_of(entry_of(op));
  const auto found = kernels.find(key);
  if (found == kernels.end() || found->second.empty()) return nullptr;
  const c10::impl::AnnotatedKernel& oldest = found->second.back();
  return oldest.inferred_function_schema != nullptr ? &oldest.kernel : nullptr;
}

const c10::KernelFunction& kernel_in_force(const c10::OperatorHandle& op, c10::DispatchKey key) {
  return entry_of(op).lookup(c10::DispatchKeySet(key));
}

// Only the place of its registration tells, as in "registered at ops/nms.cu:170".
bool is_native_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
  const Kernels& kernels = kernels_of(entry_of(op));
  const auto found = kernels.find(key);
  if (found == kernels.end() || found->second.empty()) return false;
  const std::string& place = found->second.front().debug;
  return place.find(".py:") == std::string::npos && place.find("/dev/null") == std::string::npos &&
         place.find(">:") == std::string::npos;
}

torch::Library& new_library(const char* name_space, c10::DispatchKey key) {
  static auto* const libraries = new std::list<torch::Library>();
  return libraries->emplace_back(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

// From torch 2.16, libtorch_python owns the key and hands over the calls that are not its own.
void serve_fake_key([[maybe_unused]] BoxedKernel* kernel, torch::CppFunction boxed) {
  if (is_for_python_first(c10::DispatchKeySet(c10::DispatchKey::Python))) {
    redirect<&exclude_keys>("_ZN3c104impl23ExcludeDispatchKeyGuardC1ENS_14DispatchKeySetE",
                            Callers::kOnlyOthers);
  }
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(c10::DispatchKey::Fake)) {
    new_library("_", c10::DispatchKey::Fake).fallback(std::move(boxed));
    return;
  }
#if __has_include(<ATen/FakeTensor.h>)
  at::impl::setModelessFakeFallback(kernel);
#else
  TORCH_CHECK(false, "FakeTensorMode: another library has taken the Fake dispatch key");
#endif
}

}  // namespace fake_tensor::compat
