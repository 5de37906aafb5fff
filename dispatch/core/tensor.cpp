#include "dispatch/core/tensor.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include "dispatch/compat/fields.h"
#include "dispatch/compat/pointer_hook.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {
namespace {

constexpr size_t kMaxFillableBytes = size_t{64} << 20;

c10::Allocator* meta_allocator() {
  static c10::Allocator* const allocator = c10::GetAllocator(c10::kMeta);
  return allocator;
}

// data_ptr<T>() refuses a null storage before it would ask us, so an open storage points here.
void* untouched_pages() {
  static void* const pages =
      mmap(nullptr, kMaxFillableBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

}  // namespace

FakeStorage::FakeStorage(c10::SymInt bytes, c10::Device logical_device, std::shared_ptr<Mode> mode,
                         const Unknown& unknown)
    : StorageImpl(use_byte_size_t{}, std::move(bytes), c10::DataPtr(nullptr, c10::kMeta),
                  meta_allocator(), /*resizable=*/true),
      logical_device_(logical_device),
      contents_{.unknown = unknown},
      mode_(std::move(mode)) {
  compat::add_pointer_hook(*this);
  compat::mark_const_pointer(*this);
}

Contents FakeStorage::contents() {
  const std::lock_guard lock(contents_lock_);
  guard_pointer();
  return contents_;
}

bool FakeStorage::is_unknown(Unknown& reason) {
  const std::lock_guard lock(contents_lock_);
  guard_pointer();
  reason = contents_.unknown;
  return contents_.recipe == nullptr;
}

void FakeStorage::set_contents(Contents contents) {
  const std::lock_guard lock(contents_lock_);
  if (pointer_ != Pointer::kNull || !compat::has_pointer_hook(*this)) close_pointer();
  has_guess_.store(contents.guess != nullptr, std::memory_order_relaxed);
  std::swap(contents_, contents);
}

void FakeStorage::point_to(void* memory, Contents contents) {
  const std::lock_guard lock(contents_lock_);
  std::swap(contents_, contents);
  compat::set_pointer(*this, memory);
  pointer_ = Pointer::kReal;
}

void FakeStorage::open_for_filling() {
  if (sym_nbytes().is_heap_allocated() || nbytes() > kMaxFillableBytes) return;
  pointer_ = Pointer::kOpen;
  compat::set_pointer(*this, untouched_pages());
}

// libtorch drops the hook whenever it returns, as when torch 2.14 resizes an empty `out=` tensor
// without the dispatcher.
inline void FakeStorage::guard_pointer() {
  if (compat::has_pointer_hook(*this) ? is_open() : !has_pointer()) close_pointer();
}

void FakeStorage::close_pointer() {
  pointer_ = Pointer::kNull;
  compat::set_pointer(*this, nullptr);
  if (!compat::has_pointer_hook(*this)) compat::add_pointer_hook(*this);
  compat::mark_const_pointer(*this);
}

void FakeStorage::release_resources() {
  StorageImpl::release_resources();
  contents_ = {};
  memory_.reset();
  original.reset();
  allocation_ = {};
  mode_.reset();
}

c10::Storage new_fake_storage(c10::SymInt bytes, c10::Device device, Mode& mode,
                              const Unknown& unknown) {
  return c10::intrusive_ptr<c10::StorageImpl>(
      c10::make_intrusive<FakeStorage>(std::move(bytes), device, mode.shared_from_this(), unknown));
}

c10::Allocator* pinned_allocator() {
  struct Pinned final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override { return c10::GetCPUAllocator()->allocate(bytes); }
    void copy_data(void* to, const void* from, size_t bytes) const override {
      default_copy_data(to, from, bytes);
    }
  };
  static auto* const allocator = new Pinned();
  return allocator;
}

at::Tensor fake_over(c10::Storage storage, caffe2::TypeMeta dtype, c10::DispatchKeySet bits) {
  const c10::Device device = FakeStorage::of(storage)->logical_device();
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage),
                                                   backend_of(device) | kOurKeys | bits, dtype);
  compat::set_device(*impl, device);
  return at::Tensor(std::move(impl));
}

at::Tensor fake_view_of(const at::Tensor& base, caffe2::TypeMeta dtype, c10::DispatchKeySet bits) {
  auto impl =
      c10::make_intrusive<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                           (base.key_set() - kViewBits) | bits, dtype);
  compat::set_device(*impl, base.device());
  return at::Tensor(std::move(impl));
}

at::Tensor fake_like(const at::Tensor& model, c10::Storage storage) {
  at::Tensor fake = fake_over(std::move(storage), model.dtype(), model.key_set() & kViewBits);
  copy_geometry(model, fake);
  return fake;
}

at::Tensor as_meta(const at::Tensor& tensor) {
  c10::Storage storage = tensor.storage();
  if (FakeStorage::of(storage) == nullptr) {
    storage = c10::Storage(c10::Storage::use_byte_size_t{}, storage.sym_nbytes(), meta_allocator(),
                           /*resizable=*/true);
  }
  const auto keys = c10::DispatchKeySet(c10::DispatchKey::Meta) | (tensor.key_set() & kViewBits);
  at::Tensor meta(c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys, tensor.dtype()));
  copy_geometry(tensor, meta);
  return meta;
}

void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sym_sizes(), from.sym_strides(),
                                                  from.sym_storage_offset());
}

c10::SymInt bytes_for(c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides, size_t item_size,
                      const c10::SymInt& offset) {
  const auto plain_sizes = c10::asIntArrayRefSlowOpt(sizes);
  const auto plain_strides = c10::asIntArrayRefSlowOpt(strides);
  if (!plain_sizes || !plain_strides || offset.is_heap_allocated()) {
    return at::detail::computeStorageNbytes(sizes, strides, static_cast<int64_t>(item_size),
                                            offset);
  }
  return bytes_for(*plain_sizes, *plain_strides, item_size, offset.expect_int());
}

int64_t bytes_for(c10::IntArrayRef sizes, c10::IntArrayRef strides, size_t item_size,
                  int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  return static_cast<int64_t>(at::detail::computeStorageNbytes(sizes, strides, item_size, offset));
}

void restore_device(const at::Tensor& tensor, const FakeStorage& storage) {
  compat::set_device(*tensor.unsafeGetTensorImpl(), storage.logical_device());
}

}  // namespace fake_tensor::dispatch
