#include "dispatch/compat/symbols.h"

#include <ATen/core/Formatting.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>

namespace {

namespace compat = fake_tensor::compat;

void* libtorch_symbol(const std::string& mangled_name) {
  void* symbol = dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), mangled_name.c_str());
  TORCH_INTERNAL_ASSERT(symbol != nullptr, "libtorch no longer exports ", mangled_name);
  return symbol;
}

enum class Accessor : uint8_t { kPlain, kMutable, kConst };

// A member function without arguments takes `this` as a free function takes its first argument.
using Getter = void*(const at::TensorBase*);

Getter* libtorch_getter(Accessor accessor, const std::type_info& element, bool const_element) {
  const char* name = accessor == Accessor::kPlain     ? "8data_ptr"
                     : accessor == Accessor::kMutable ? "16mutable_data_ptr"
                                                      : "14const_data_ptr";
  return reinterpret_cast<Getter*>(libtorch_symbol(
      absl::StrCat("_ZNK2at10TensorBase", name, const_element ? "IK" : "I", element.name(),
                   accessor == Accessor::kConst ? "EEPKT_v" : "EEPT_v")));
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

std::ostream& at::print(std::ostream& stream, const at::Tensor& tensor, int64_t linesize) {
  static auto* const original =
      reinterpret_cast<compat::Print*>(libtorch_symbol("_ZN2at5printERSoRKNS_6TensorEl"));
  if (compat::around_print == nullptr) return original(stream, tensor, linesize);
  return compat::around_print(original, stream, tensor, linesize);
}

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
