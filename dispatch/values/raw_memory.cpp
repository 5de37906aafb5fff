#include "dispatch/values/raw_memory.h"

#include <ATen/core/Formatting.h>

#include <cstring>
#include <sstream>

#include "dispatch/compat/redirect.h"
#include "dispatch/compat/symbols.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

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

c10::Storage known_bytes(FakeStorage& storage) {
  if (storage.mode()->is_exporting) refuse_pointer(storage);
  const Reading reading = read(storage, Effort::kAny);
  if (!reading) raise_unknown("data_ptr", {{"a fake tensor on cpu", reading.problem}});
  return reading.tensor.storage();
}

// Memory that was given out before is used again, so that the old pointers see the new values.
// That would change what was computed from a large one, so it must have no other owner.
c10::Storage memory_for(FakeStorage& storage, const c10::Storage& values) {
  std::vector<c10::Storage>& given = storage.host_memory;
  const size_t size = storage.nbytes();
  const auto reusable = std::ranges::find_if(given, [&](const c10::Storage& memory) {
    return memory.nbytes() == size && (size <= kSmallBytes || memory.unique());
  });
  if (reusable != given.end()) {
    std::iter_swap(reusable, given.end() - 1);
  } else {
    // Its two owners are then the caller and the storage's contents.
    const bool is_ours = values.use_count() == 2 && values.resizable() && values.nbytes() == size;
    given.push_back(is_ours ? values : new_real_storage(size));
    given.back().unsafeGetStorageImpl()->set_resizable(false);
  }
  if (size > 0 && !given.back().is_alias_of(values)) {
    std::memcpy(given.back().mutable_data(), values.data(), size);
  }
  return given.back();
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
  FakeStorage::on_pointer = &on_mutable_pointer;
  compat::hook_const_pointers(&on_const_pointer);
  compat::before_typed_pointer = &before_typed_pointer;
  compat::redirect<&print>(&at::print);
});

}  // namespace

c10::Storage host_memory(FakeStorage& storage, bool may_fill) {
  if (!storage.logical_device().is_cpu()) refuse_pointer(storage);
  const std::lock_guard lock(recipes_lock());
  if (storage.has_pointer() && storage.host_memory.back().nbytes() == storage.nbytes()) {
    return storage.host_memory.back();
  }
  const bool is_blank = (may_fill && storage.is_open()) || is_blank_and_pinned(storage);
  const c10::Storage values = is_blank ? new_real_storage(storage.nbytes()) : known_bytes(storage);
  // The old recipe may be all that still refers to the earlier memory, or to these values.
  storage.set_contents(contents_of(values));
  const c10::Storage memory = memory_for(storage, values);
  storage.point_to(memory.mutable_data(), contents_of_exposed(memory));
  return memory;
}

}  // namespace fake_tensor::dispatch
