#include "dispatch/values/recipe.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

namespace fake_tensor::dispatch {
namespace {

Contents as_it_is_now(const c10::Storage& real, c10::VariableVersion counter, Spans spans,
                      const Plan* reader) {
  const auto size = static_cast<int64_t>(real.nbytes());
  const bool copies = !real.resizable() && real.device().is_cpu() && size <= kSmallBytes;
  int64_t held = 0;
  for (const auto [begin, end] : spans) held += static_cast<int64_t>(end - begin);
  Contents contents = contents_of(copies && is_readable(real) ? copy_of_storage(real) : real);
  Recipe& recipe = *contents.recipe;
  if (recipe.results[0].storage.is_alias_of(real)) {
    recipe.plan = reader;
    recipe.watch = std::make_unique<Watch>(real, std::move(counter), std::move(spans));
    if (recipe.watch->is_file()) held = 0;
  }
  recipe.held_bytes.store(held, std::memory_order_relaxed);
  return contents;
}

Contents as_it_is_now(const at::Tensor& real, Span span, const Plan* reader) {
  const c10::Storage& storage = real.storage();
  // Small inference tensors are often buffers that the next step fills again.
  if (real.is_inference() && real.is_cpu() && storage.nbytes() <= kTinyElements * real.itemsize() &&
      is_readable(storage)) {
    return contents_of(copy_of_storage(storage));
  }
  return as_it_is_now(storage, real.unsafeGetTensorImpl()->version_counter(), {span}, reader);
}

}  // namespace

int64_t advance_work_clock(int64_t elements) {
  static std::atomic<int64_t> clock = 0;
  // Small ones add up to little, and threads would contend for the clock.
  if (elements < 4096) return clock.load(std::memory_order_relaxed);
  return clock.fetch_add(std::min(elements, int64_t{1} << 32), std::memory_order_relaxed);
}

Geometry::Geometry(const at::Tensor& tensor)
    : sizes(tensor.sizes()),
      strides(tensor.strides()),
      offset(tensor.storage_offset()),
      storage_bytes(tensor.storage().sym_nbytes().maybe_as_int().value_or(0)),
      bits(tensor.key_set() & kViewBits),
      dtype(tensor.dtype()),
      wrapped_number(tensor.unsafeGetTensorImpl()->is_wrapped_number()) {}

Geometry::Geometry(int64_t elements, caffe2::TypeMeta of_dtype)
    : sizes{elements},
      strides{1},
      offset(0),
      storage_bytes(elements * static_cast<int64_t>(of_dtype.itemsize())),
      dtype(of_dtype),
      wrapped_number(false) {}

Span Geometry::span() const {
  const size_t end =
      at::detail::computeStorageNbytes(c10::IntArrayRef(sizes), strides, dtype.itemsize(), offset);
  return {std::min<size_t>(offset * dtype.itemsize(), end), end};
}

// Chains are thousands of recipes long, too deep for destructors that call each other.
Recipe::~Recipe() {
  std::vector<std::shared_ptr<Recipe>> doomed;
  const auto take_links = [&](Recipe& recipe) {
    const auto take = [&](std::shared_ptr<Recipe>& link) {
      if (link != nullptr && (link->depth > 64 || link->pending_draws > 64)) {
        doomed.push_back(std::move(link));
      }
    };
    for (Source& source : recipe.sources) take(source.contents.recipe);
    take(recipe.previous_draw);
  };
  take_links(*this);
  while (!doomed.empty()) {
    const std::shared_ptr<Recipe> next = std::move(doomed.back());
    doomed.pop_back();
    if (next.use_count() == 1) take_links(*next);
  }
}

c10::Storage new_real_storage(size_t bytes) {
  return {c10::Storage::use_byte_size_t{}, static_cast<int64_t>(bytes), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

c10::Storage copy_of_storage(const c10::Storage& real) {
  c10::Storage copy = new_real_storage(real.nbytes());
  if (real.nbytes() > 0) std::memcpy(copy.mutable_data(), real.data(), real.nbytes());
  return copy;
}

Contents contents_of(c10::Storage real) {
  auto recipe = std::make_shared<Recipe>();
  recipe->results.push_back({std::move(real)});
  return {std::move(recipe), 0, {}};
}

Contents contents_of_exposed(c10::Storage real) {
  Contents contents = contents_of(std::move(real));
  contents.recipe->is_exposed = true;
  contents.recipe->results[0].owner = Bytes::Owner::kUser;
  return contents;
}

Contents contents_of(const at::Tensor& real, const Plan* reader) {
  if (real.unsafeGetTensorImpl()->is_wrapped_number()) return contents_of(real.storage());
  return as_it_is_now(real, Geometry(real).span(), reader);
}

Contents storage_contents_of(const at::Tensor& real) {
  return as_it_is_now(real, {0, real.storage().nbytes()}, nullptr);
}

Contents contents_for_reader(Contents contents, const Plan* reader, std::optional<Spans> spans) {
  const c10::Storage* real = exposed_memory(contents);
  if (real == nullptr) return contents;
  return as_it_is_now(*real, c10::VariableVersion::DISABLED,
                      std::move(spans).value_or(Spans{{0, real->nbytes()}}), reader);
}

const c10::Storage* exposed_memory(const Contents& contents) {
  const bool is_exposed = contents.recipe != nullptr && contents.recipe->is_exposed;
  return is_exposed ? &contents.recipe->results[0].storage : nullptr;
}

c10::Storage mirror(const c10::Storage& real, Contents contents, c10::Device device, Mode& mode) {
  c10::Storage fake = new_fake_storage(real.sym_nbytes(), device, mode);
  FakeStorage::of(fake)->set_contents(std::move(contents));
  return fake;
}

}  // namespace fake_tensor::dispatch
