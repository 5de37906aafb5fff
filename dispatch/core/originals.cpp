#include "dispatch/core/originals.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/core/components.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {

struct Original::Entry {
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> owner;
  at::Tensor data;  // shares the storage and the version counter that the owner had
  at::Tensor gradient;
  bool requires_grad;
  bool outlasts_handles = false;  // the owner got other real data, so it may have no handle
};

namespace {

using Entry = Original::Entry;

// Entries are destroyed outside the lock: that may free fake storages, which come back here.
struct Table {
  SpinLock mutex;
  absl::flat_hash_map<const c10::TensorImpl*, std::shared_ptr<Entry>> entries;
};

Table& table() {
  static auto* const instance = new Table();
  return *instance;
}

// The weak reference keeps the TensorImpl's memory, and so its keys, readable.
bool is_needed(const Entry& entry) {
  return !entry.owner.expired() &&
         (entry.outlasts_handles ||
          entry.owner._unsafe_get_target()->key_set().has(c10::DispatchKey::Fake));
}

std::shared_ptr<Entry> take_entry(const c10::TensorImpl* owner) {
  const std::lock_guard lock(table().mutex);
  auto node = table().entries.extract(owner);
  return node.empty() ? nullptr : std::move(node.mapped());
}

at::Tensor alias_of(const at::Tensor& real) {
  const c10::impl::ExcludeDispatchKeyGuard no_python_modes(c10::DispatchKey::Python);
  c10::TensorImpl& impl = *real.unsafeGetTensorImpl();
  return at::Tensor(impl.shallow_copy_and_detach(impl.version_counter(), true));
}

std::shared_ptr<Entry> add_entry(const at::Tensor& real) {
  std::shared_ptr<Entry> entry = take_entry(real.unsafeGetTensorImpl());
  if (entry == nullptr || !entry->outlasts_handles) {
    if (entry != nullptr) entry->owner.reset();
    entry = std::make_shared<Entry>(
        Entry{decltype(Entry::owner)(real.getIntrusivePtr()), alias_of(real),
              real.is_leaf() ? real.grad() : at::Tensor(), real.requires_grad()});
  }
  const std::lock_guard lock(table().mutex);
  table().entries.emplace(real.unsafeGetTensorImpl(), entry);
  return entry;
}

bool is_plain_real(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers{c10::DispatchKey::Fake, c10::DispatchKey::Python,
                                          c10::DispatchKey::Functionalize};
  return !tensor.key_set().has_any(kWrappers) && !tensor.is_meta() &&
         (has_components(tensor) ||
          (tensor.has_storage() && tensor.key_set().has(c10::DispatchKey::Dense)));
}

void put_back(const at::Tensor& tensor, const Entry& entry) {
  if (!isFloatingType(entry.data.scalar_type()) && !isComplexType(entry.data.scalar_type()) &&
      tensor.is_leaf()) {
    tensor.set_requires_grad(false);
  }
  tensor.set_data(entry.data);
  if (!tensor.is_inference()) {
    tensor.unsafeGetTensorImpl()->set_version_counter(
        entry.data.unsafeGetTensorImpl()->version_counter());
  }
  if (entry.gradient.defined()) restore_originals(entry.gradient);
  if (entry.gradient.defined() || tensor.is_leaf()) tensor.mutable_grad() = entry.gradient;
}

// As opposed to a transpose or a part of the moved tensor.
bool is_whole_move_of(const at::Tensor& fake, const at::Tensor& real) {
  return fake.sizes() == real.sizes() &&
         (fake.strides() == real.strides() || !real.is_non_overlapping_and_dense() ||
          fake.suggest_memory_format() != real.suggest_memory_format());
}

}  // namespace

void Original::keep(const at::Tensor& real, FakeStorage& successor) {
  std::shared_ptr<Original>& handle = successor.original;
  const bool is_kept = handle != nullptr && handle->sharing_owner_ == real.unsafeGetTensorImpl() &&
                       !handle->entry().owner.expired();
  if (!is_kept) handle = std::make_shared<Original>(add_entry(real), handle);
}

Original::Original(std::shared_ptr<Entry> entry, std::shared_ptr<Original> earlier)
    : entry_(std::move(entry)),
      earlier_(std::move(earlier)),
      sharing_owner_(entry_->owner._unsafe_get_target()) {}

Original::~Original() {
  const std::lock_guard lock(table().mutex);
  if (is_needed(*entry_)) return;
  const auto found = table().entries.find(entry_->owner._unsafe_get_target());
  if (found != table().entries.end() && found->second == entry_) table().entries.erase(found);
}

void Original::separate(const at::Tensor& fake) {
  if (sharing_owner_.exchange(nullptr) == nullptr || fake.is_inference()) return;
  c10::TensorImpl& impl = *fake.unsafeGetTensorImpl();
  if (!impl.version_counter().enabled()) return;
  impl.set_version_counter(c10::VariableVersion(impl.version_counter().current_version()));
}

void before_set_data(const at::Tensor& tensor, const at::Tensor& data) {
  if (is_computing()) return;
  if (FakeStorage* successor = fake_storage_in(data)) {
    if (is_plain_real(tensor)) Original::keep(tensor, *successor);
    const FakeStorage* before = fake_storage_in(tensor);
    if (before != nullptr && successor->original == nullptr) successor->original = before->original;
  } else if (active().entered && is_plain_real(tensor) && is_plain_real(data) &&
             (has_components(tensor) ||
              !(tensor.is_alias_of(data) && tensor.sizes() == data.sizes() &&
                tensor.strides() == data.strides() &&
                tensor.storage_offset() == data.storage_offset()))) {
    add_entry(tensor)->outlasts_handles = true;
  }
}

void restore_originals(c10::ArrayRef<at::Tensor> tensors) {
  const Scope for_real(Scope::Kind::kSuspended, nullptr);
  compat::clear_autocast_cache();
  absl::flat_hash_set<const c10::StorageImpl*> in_use;
  for (const at::Tensor& tensor : tensors) {
    const std::shared_ptr<Entry> own = take_entry(tensor.unsafeGetTensorImpl());
    if (own != nullptr && (fake_storage_in(tensor) != nullptr || own->outlasts_handles)) {
      put_back(tensor, *own);
      if (tensor.is_leaf() && !tensor.is_inference()) tensor.set_requires_grad(own->requires_grad);
    }
    if (is_plain_real(tensor) && tensor.has_storage())
      in_use.insert(tensor.storage().unsafeGetStorageImpl());
  }
  // Where a moved copy took a tensor's place in its module, only the storage knows the original.
  // If the module has that original elsewhere, this tensor was derived from it.
  for (const at::Tensor& tensor : tensors) {
    const auto handle =
        is_fake(tensor) && !has_components(tensor) ? fake_storage(tensor)->original : nullptr;
    if (handle == nullptr) continue;
    const at::Tensor& real = handle->entry().data;
    if (!has_components(real) && is_whole_move_of(tensor, real) &&
        !in_use.contains(real.storage().unsafeGetStorageImpl())) {
      put_back(tensor, handle->entry());
    }
  }
}

void disown(const at::Tensor& tensor) {
  const std::shared_ptr<Entry> own = take_entry(tensor.unsafeGetTensorImpl());
  if (own == nullptr) return;
  // A parameter's gradient is swapped next, and must have no other owner either.
  if (own->gradient.defined()) own->gradient = alias_of(own->gradient);
  const std::lock_guard lock(table().mutex);
  own->owner.reset();
}

void forget_orphans() {
  std::vector<std::shared_ptr<Entry>> orphans;
  const std::lock_guard lock(table().mutex);
  absl::erase_if(table().entries, [&](auto& item) {
    if (!item.second->owner.expired()) return false;
    orphans.push_back(item.second);
    return true;
  });
}

}  // namespace fake_tensor::dispatch
