#include "dispatch/values/raw_memory.h"

#include <ATen/core/Formatting.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "dispatch/compat/pointer_hook.h"
#include "dispatch/compat/redirect.h"
#include "dispatch/compat/symbols.h"
#include "dispatch/values/addresses.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

std::ostream& print(std::ostream& (*original)(std::ostream&, const at::Tensor&, int64_t),
                    std::ostream& stream, const at::Tensor& tensor, int64_t linesize) {
  if (!tensor.defined() || !is_fake(tensor)) {
    const Scope for_real(Scope::Kind::kSuspended, nullptr);
    return original(stream, tensor, linesize);
  }
  if (const Reading reading = read(tensor)) {
    // libtorch ends with a line in brackets that names the CPU. Ours takes its place.
    const ComputingForReal for_real;
    std::ostringstream values;
    original(values, reading.tensor, linesize);
    const std::string text = values.str();
    stream << text.substr(0, text.rfind("[ "));
  }
  return stream << "[ fake " << tensor.scalar_type() << " tensor of size " << tensor.sym_sizes()
                << " on " << tensor.device() << " ]";
}

[[noreturn]] void refuse_pointer(const FakeStorage& storage) {
  raise(Failure::kUnknownValue,
        c10::str("data_ptr: a fake tensor on ", storage.logical_device(),
                 storage.mode()->is_exporting ? " that is being exported" : "",
                 " has no memory to point to. Take the pointer of ", materialize_name(),
                 ", or wrap the code that needs it in an operator with a Meta kernel."));
}

// A staging buffer, such as safetensors reads into.
bool is_blank_and_pinned(FakeStorage& storage) {
  Unknown unknown;
  return storage.pinned && storage.is_unknown(unknown) &&
         unknown.reason == Unknown::Reason::kUninitialized;
}

void use_memory(FakeStorage& storage, Bytes bytes) {
  HostMemory& memory = storage.memory();
  const c10::Storage* before = exposed_memory(memory.contents);
  if (before != nullptr && !before->is_alias_of(bytes.storage)) memory.earlier.push_back(*before);
  bytes.storage.unsafeGetStorageImpl()->set_resizable(false);
  memory.contents = contents_of_exposed(bytes.storage);
  if (bytes.missing.defined()) memory.contents.recipe->origin.rest_unknown = bytes.why_missing;
  bytes.owner = Bytes::Owner::kUser;
  memory.contents.recipe->results[0] = std::move(bytes);
  storage.set_contents(memory.contents);
}

// An address that was given out is used again, so that old pointers see the new values.
void put_in_memory(FakeStorage& storage, Bytes bytes) {
  const size_t size = storage.nbytes();
  storage.set_contents({});  // its recipe may be the other owner of these bytes
  const c10::Storage values = std::move(bytes.storage);
  c10::Storage& reserved = storage.memory().reserved;
  if (reserved && reserved.nbytes() == size) {
    fill_pages(reserved, values);
    bytes.storage = std::exchange(reserved, {});
  } else if (memory_of(storage) == nullptr && values.unique() && values.resizable()) {
    bytes.storage = values;
  } else {
    bytes.storage = memory_of(storage) != nullptr ? *memory_of(storage) : new_real_storage(size);
    if (size > 0) std::memmove(bytes.storage.mutable_data(), values.data(), size);
  }
  const ComputingForReal for_real;
  if (bytes.missing.defined()) bytes.missing = bytes.missing.clone();
  use_memory(storage, std::move(bytes));
}

// Unless it may have `holes`, all of the storage must be known.
const c10::Storage& memory_with_values(FakeStorage& storage, bool may_have_holes) {
  if (!storage.logical_device().is_cpu() || storage.mode()->is_exporting) refuse_pointer(storage);
  const Geometry whole(static_cast<int64_t>(storage.nbytes()), caffe2::TypeMeta::Make<uint8_t>());
  Bytes bytes =
      whole.numel() > 0 ? bytes_of(storage.contents(), "data_ptr") : Bytes{new_real_storage(0)};
  try {
    const ComputingForReal for_real;
    view_of(may_have_holes ? Bytes{bytes.storage} : bytes, whole);
    if (bytes.missing.defined() && !bytes.missing.any().item<bool>()) bytes.missing.reset();
  } catch (const MissingBytes& missing) {
    raise_unknown("data_ptr", {{"a fake tensor on cpu", missing.problem}});
  }
  if (!is_in_its_memory(storage)) put_in_memory(storage, std::move(bytes));
  return *memory_of(storage);
}

// An atomic addition of zero, which the kernel refuses for a read-only page.
bool is_writable(const c10::Storage& real) {
  const uintptr_t word = reinterpret_cast<uintptr_t>(real.data()) / 4 * 4;
  uint32_t unused = 0;
  return real.nbytes() == 0 ||
         syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0 ||
         errno != EFAULT;
}

bool has_bytes(const c10::StorageImpl& storage) { return storage.sym_nbytes().maybe_as_int() != 0; }

void on_mutable_pointer(c10::StorageImpl* storage) {
  if (has_bytes(*storage)) host_memory(*FakeStorage::of(storage), /*may_fill=*/true);
}

// data_ptr<T>() first takes the read-only pointer, also of a storage that it is about to fill.
bool on_const_pointer(const c10::StorageImpl& storage, bool will_read) {
  FakeStorage* fake = FakeStorage::of(&storage);
  if (fake != nullptr && will_read && has_bytes(storage) && !fake->is_open()) {
    host_memory(*fake, /*may_fill=*/false);
  }
  return fake != nullptr;
}

void before_typed_pointer(const at::TensorBase& tensor, bool is_const) {
  if (!is_fake(tensor) || tensor.sym_numel().maybe_as_int() == 0) return;
  host_memory(*fake_storage(tensor), /*may_fill=*/!is_const);
}

const BeforeMode kInstallRawMemory([] {
  compat::install_pointer_hook(&on_mutable_pointer);
  compat::hook_const_pointers(&on_const_pointer);
  compat::before_typed_pointer = &before_typed_pointer;
  compat::redirect<&print>(&at::print);
});

}  // namespace

c10::Storage host_memory(FakeStorage& storage, bool may_fill) {
  if (!storage.logical_device().is_cpu()) refuse_pointer(storage);
  const std::lock_guard lock(recipes_lock());
  if (storage.has_pointer() && memory_of(storage) != nullptr) return *memory_of(storage);
  if ((may_fill && storage.is_open()) || is_blank_and_pinned(storage)) {
    put_in_memory(storage, {new_real_storage(storage.nbytes())});
  } else {
    memory_with_values(storage, /*may_have_holes=*/false);
  }
  storage.point_to(memory_of(storage)->mutable_data(), storage.memory().contents);
  return *memory_of(storage);
}

c10::Storage lend_memory(FakeStorage& storage) {
  const std::lock_guard lock(recipes_lock());
  const c10::Storage& real = is_in_its_memory(storage)
                                 ? *memory_of(storage)
                                 : memory_with_values(storage, /*may_have_holes=*/true);
  auto& lent = storage.memory().lent;
  c10::Storage alias = lent ? c10::Storage(lent->lock()) : c10::Storage();
  if (alias && alias.data() == real.data()) return alias;
  alias = {c10::Storage::use_byte_size_t{}, real.nbytes(),
           c10::InefficientStdFunctionContext::makeDataPtr(
               real.mutable_data(), [real](void*) {}, c10::kCPU)};
  lent = alias.getWeakStorageImpl();
  return alias;
}

void share_memory(FakeStorage& storage, c10::Storage memory) {
  const std::lock_guard lock(recipes_lock());
  use_memory(storage, {std::move(memory)});
  storage.memory().is_shared = true;
}

bool is_shared(FakeStorage& storage) {
  if (memory_of(storage) == nullptr) return false;
  const HostMemory& memory = storage.memory();
  return memory.is_shared || (memory.lent && !memory.lent->expired());
}

void check_memory_is_writable(const Call& call) {
  for (const Operand& operand : call.operands) {
    if (!operand.written || operand.storage == nullptr) continue;
    const c10::Storage* real = memory_of(*operand.storage);
    if (real == nullptr || !operand.storage->memory().is_shared || is_writable(*real)) continue;
    raise(Failure::kRealTensor,
          c10::str(call.plan.name, " would write to `", operand.name_in(call.plan),
                   "`, which shares the memory of a read-only array. Clone the tensor first."));
  }
}

void update_memory(const Call& call) {
  for (const Operand& operand : call.operands) {
    if (!operand.written || operand.storage == nullptr) continue;
    FakeStorage& storage = *operand.storage;
    if (memory_of(storage) == nullptr || is_in_its_memory(storage)) continue;
    if (is_shared(storage)) continue;
    if (read(storage, Effort::kBounded)) {
      host_memory(storage, /*may_fill=*/false);
    } else if (storage.nbytes() > 0) {
      // Nothing tells whether a raw pointer is still in use. In each floating type this is NaN.
      std::memset(memory_of(storage)->mutable_data(), 0xFF, storage.nbytes());
    }
  }
}

}  // namespace fake_tensor::dispatch
