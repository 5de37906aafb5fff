#include "dispatch/compat/symbols.h"

#include <ATen/MemoryOverlap.h>
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "dispatch/compat/redirect.h"
#include "dispatch/compat/version.h"

namespace fake_tensor::compat {

#if TORCH_VERSION_MINOR >= 16
namespace {

constexpr const char* kCallProfilers = "_ZN2at14RecordFunction17runStartCallbacksEv";

bool (*const_pointer_hook)(const c10::StorageImpl&, bool) = nullptr;
thread_local bool only_needs_address = false;

// libtorch means this call for the copy-on-write storages of CUDA.
void on_const_pointer(void (*original)(const c10::StorageImpl*), const c10::StorageImpl* storage) {
  if (!const_pointer_hook(*storage, !only_needs_address)) original(storage);
}

template <typename Result, typename... Arguments>
Result without_reading(Result (*original)(Arguments...), Arguments... arguments) {
  const absl::Cleanup undo = [before = std::exchange(only_needs_address, true)] {
    only_needs_address = before;
  };
  return original(arguments...);
}

}  // namespace

void hook_const_pointers(bool (*hook)(const c10::StorageImpl&, bool)) {
  using Tensor = const c10::TensorImpl*;
  using Storage = const c10::Storage&;
  const_pointer_hook = hook;
  redirect<&on_const_pointer>(&c10::impl::cow::check_cow_read, Callers::kOnlyOthers);
  redirect<&without_reading<at::MemOverlapStatus, Tensor, Tensor>>(&at::get_overlap_status);
  redirect<&without_reading<bool, Storage, Storage>>(&c10::isSharedStorageAlias,
                                                     Callers::kOnlyOthers);
  redirect<&without_reading<void, void*>>(kCallProfilers);
  // Tells the allocator which streams use a gradient's memory.
  redirect<&without_reading<void, void*, size_t, void*, void*, void*, void*>>(kAddGradient);
}
#else
namespace {

template <typename T>
T* on_typed_pointer(T* (*original)(const at::TensorBase*), const at::TensorBase* tensor) {
  if (tensor->key_set().has(c10::DispatchKey::Fake) && before_typed_pointer != nullptr)
    before_typed_pointer(*tensor, /*is_const=*/false);
  return original(tensor);
}

}  // namespace

// Under Python, libtorch's own calls do not reach the definitions below. DistributedDataParallel
// needs these two.
void hook_const_pointers(bool (* /*hook*/)(const c10::StorageImpl&, bool)) {
  redirect<&on_typed_pointer<int64_t>>("_ZNK2at10TensorBase16mutable_data_ptrIlEEPT_v",
                                       Callers::kOnlyOthers);
  redirect<&on_typed_pointer<int32_t>>("_ZNK2at10TensorBase16mutable_data_ptrIiEEPT_v",
                                       Callers::kOnlyOthers);
}
#endif

}  // namespace fake_tensor::compat

namespace {

namespace compat = fake_tensor::compat;

enum class Accessor : uint8_t { kPlain, kMutable, kConst };

using Getter = void*(const at::TensorBase*);

Getter* libtorch_getter(Accessor accessor, const std::type_info& element, bool const_element) {
  const char* name = accessor == Accessor::kPlain     ? "8data_ptr"
                     : accessor == Accessor::kMutable ? "16mutable_data_ptr"
                                                      : "14const_data_ptr";
  const char* rest = accessor == Accessor::kConst ? "EEPKT_v" : "EEPT_v";
  if (compat::kTorchMinor < 12 && accessor == Accessor::kConst) {
    rest = const_element ? "Li0EEEPKNSt12remove_constIT_E4typeEv" : "Li0EEEPKT_v";
  }
  const std::string mangled =
      absl::StrCat("_ZNK2at10TensorBase", name, const_element ? "IK" : "I", element.name(), rest);
  return reinterpret_cast<Getter*>(compat::libtorch_symbol(mangled.c_str()));
}

template <typename T, Accessor kAccessor>
T* pointer_of(const at::TensorBase& tensor) {
  static Getter* const getter = libtorch_getter(kAccessor, typeid(T), std::is_const_v<T>);
  if (tensor.key_set().has(c10::DispatchKey::Fake) && compat::before_typed_pointer != nullptr) {
    compat::before_typed_pointer(tensor, kAccessor == Accessor::kConst);
  }
  return static_cast<T*>(getter(&tensor));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define FAKE_TENSOR_DEFINE_POINTERS(T, name)                 \
  template <>                                                \
  T* at::TensorBase::data_ptr<T>() const {                   \
    return pointer_of<T, Accessor::kPlain>(*this);           \
  }                                                          \
  template <>                                                \
  T* at::TensorBase::mutable_data_ptr<T>() const {           \
    return pointer_of<T, Accessor::kMutable>(*this);         \
  }                                                          \
  template <>                                                \
  const T* at::TensorBase::const_data_ptr<T>() const {       \
    return pointer_of<T, Accessor::kConst>(*this);           \
  }                                                          \
  template <>                                                \
  const T* at::TensorBase::const_data_ptr<const T>() const { \
    return pointer_of<const T, Accessor::kConst>(*this);     \
  }
// NOLINTEND(bugprone-macro-parentheses)

AT_FORALL_SCALAR_TYPES_AND3(Bool, Half, BFloat16, FAKE_TENSOR_DEFINE_POINTERS)
AT_FORALL_COMPLEX_TYPES(FAKE_TENSOR_DEFINE_POINTERS)
FAKE_TENSOR_DEFINE_POINTERS(uint16_t, UInt16)
FAKE_TENSOR_DEFINE_POINTERS(uint32_t, UInt32)
FAKE_TENSOR_DEFINE_POINTERS(uint64_t, UInt64)
