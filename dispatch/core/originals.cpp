#include "dispatch/core/originals.h"

#include <absl/container/flat_hash_map.h>

#include <mutex>

#include "dispatch/core/mode.h"
#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

struct Original::Entry {
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> owner;
  at::Tensor data;  // shares the storage and the version counter that the owner had
  at::Tensor gradient;
};

namespace {

using Entry = Original::Entry;

// Entries are destroyed outside the lock: that may free fake storages, which come back here.
struct Table {
  std::mutex mutex;
  absl::flat_hash_map<const c10::TensorImpl*, std::shared_ptr<Entry>> entries;
};

Table& table() {
  static auto* const instance = new Table();
  return *instance;
}

// The weak reference keeps the TensorImpl's memory, and so its keys, readable.
bool is_needed(const Entry& entry) {
  return !entry.owner.expired() &&
         entry.owner._unsafe_get_target()->key_set().has(c10::DispatchKey::Fake);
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

void put_back(const at::Tensor& tensor, const Entry& entry) {
  tensor.set_data(entry.data);
  if (!tensor.is_inference()) {
    tensor.unsafeGetTensorImpl()->set_version_counter(
        entry.data.unsafeGetTensorImpl()->version_counter());
  }
  if (entry.gradient.defined()) restore_original(entry.gradient);
  if (entry.gradient.defined() || tensor.is_leaf()) tensor.mutable_grad() = entry.gradient;
}

}  // namespace

std::shared_ptr<Original> Original::keep(const at::Tensor& real) {
  auto entry =
      std::make_shared<Entry>(Entry{decltype(Entry::owner)(real.getIntrusivePtr()), alias_of(real),
                                    real.is_leaf() ? real.grad() : at::Tensor()});
  std::shared_ptr<Entry> replaced;
  const std::lock_guard lock(table().mutex);
  replaced = std::exchange(table().entries[real.unsafeGetTensorImpl()], entry);
  if (replaced != nullptr) replaced->owner.reset();
  return std::make_shared<Original>(std::move(entry));
}

Original::Original(std::shared_ptr<Entry> entry)
    : entry_(std::move(entry)), sharing_owner_(entry_->owner._unsafe_get_target()) {}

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

bool restore_original(const at::Tensor& tensor) {
  if (!is_fake(tensor)) return false;
  const Scope for_real(Scope::Kind::kSuspended, nullptr);
  const std::shared_ptr<Original> handle = fake_storage(tensor)->original;
  const std::shared_ptr<Entry> own = take_entry(tensor.unsafeGetTensorImpl());
  // `p.data = p.data.cuda()` moves an alias of p, so only the storage knows its original.
  const bool moved_whole = handle != nullptr && handle->entry().data.sizes() == tensor.sizes();
  if (own == nullptr && !moved_whole) return false;
  put_back(tensor, own != nullptr ? *own : handle->entry());
  return true;
}

void disown(const at::Tensor& tensor) {
  const std::shared_ptr<Entry> own = take_entry(tensor.unsafeGetTensorImpl());
  if (own == nullptr) return;
  const std::lock_guard lock(table().mutex);
  own->owner.reset();
  // A parameter's gradient is swapped next, and must have no other owner either.
  if (own->gradient.defined()) own->gradient = alias_of(own->gradient);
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
