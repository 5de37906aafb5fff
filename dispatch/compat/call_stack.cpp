#include "dispatch/compat/call_stack.h"

#include <absl/container/node_hash_map.h>
#include <absl/functional/function_ref.h>
#include <c10/util/Type.h>
#include <dlfcn.h>
#include <unwind.h>

#include <string>

#include "dispatch/compat/per_thread.h"
#include "dispatch/compat/redirect.h"

namespace fake_tensor::compat {
namespace {

// Unoptimised, an accessor takes two frames, and the third is its caller's.
constexpr size_t kFramesInASite = 4;

struct Frame {
  bool is_ours = false;
  bool is_libtorchs = false;
  std::string module;
};

Dl_info locate(uintptr_t address) {
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(address), &place);  // NOLINT(performance-no-int-to-ptr)
  return place;
}

std::string module_of(const std::string& function) {
  constexpr std::string_view kNamespace = "torch::nn::";
  const size_t end = function.find("Impl::forward");
  if (!function.starts_with(kNamespace) || end == std::string::npos) return "";
  return function.substr(kNamespace.size(), end - kNamespace.size());
}

// Remembered, since dladdr goes through every symbol of a library.
const Frame& frame_at(uintptr_t address) {
  static const void* const ours = locate(reinterpret_cast<uintptr_t>(&locate)).dli_fbase;
  auto& frames = per_thread<absl::node_hash_map<uintptr_t, Frame>>();
  const auto [entry, is_new] = frames.try_emplace(address);
  Frame& frame = entry->second;
  if (!is_new) return frame;
  const Dl_info place = locate(address);
  const std::string_view file = place.dli_fname != nullptr ? place.dli_fname : "";
  frame.is_ours = place.dli_fbase == ours;
  frame.is_libtorchs = file.ends_with("libtorch_cpu.so") || file.ends_with("libc10.so");
  const char* name = place.dli_sname != nullptr ? place.dli_sname : redirected_function_at(address);
  if (frame.is_libtorchs && name != nullptr) frame.module = module_of(c10::demangle(name));
  return frame;
}

// Visits the address of each call in progress, innermost first, until `go_on` says no.
using Visitor = absl::FunctionRef<bool(uintptr_t)>;
void walk_stack(Visitor go_on) {
  const auto step = [](_Unwind_Context* context, void* visitor) {
    const bool more = (*static_cast<Visitor*>(visitor))(_Unwind_GetIP(context) - 1);
    return more ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(step, &go_on);
}

}  // namespace

std::string_view calling_module() {
  std::string_view module;
  walk_stack([&](uintptr_t address) {
    const Frame& frame = frame_at(address);
    module = frame.module;
    return module.empty() && (frame.is_ours || frame.is_libtorchs);
  });
  return module;
}

CallSite call_site() {
  CallSite site;
  walk_stack([&](uintptr_t address) {
    if (frame_at(address).is_ours) return site.empty();
    site.push_back(address);
    return site.size() < kFramesInASite;
  });
  return site;
}

}  // namespace fake_tensor::compat
