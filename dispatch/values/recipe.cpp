#include "dispatch/values/recipe.h"

#include <absl/hash/hash.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

namespace fake_tensor::dispatch {
namespace {

uint32_t version_of(const c10::VariableVersion& counter) {
  return counter.enabled() ? counter.current_version() : 0;
}

size_t fingerprint(const c10::Storage& storage) {
  constexpr size_t kSamples = 32;
  constexpr size_t kSampleBytes = 8;
  const size_t size = storage.nbytes();
  if (!storage.device().is_cpu() || storage.data() == nullptr) return size;
  const std::string_view bytes(static_cast<const char*>(storage.data()), size);
  const size_t step = std::max(size / kSamples / kSampleBytes, size_t{1}) * kSampleBytes;
  size_t hash = size;
  for (size_t at = 0; at < size; at += step) {
    hash = absl::HashOf(hash, bytes.substr(at, kSampleBytes));
  }
  return hash;
}

bool is_small(const c10::Storage& storage) {
  constexpr size_t kMaxCopiedBytes = size_t{64} << 10;
  return storage.device().is_cpu() && storage.nbytes() <= kMaxCopiedBytes;
}

Contents watched(c10::Storage real, c10::VariableVersion counter, bool sampled,
                 const Plan* reader) {
  Contents contents = contents_of(std::move(real));
  Recipe& recipe = *contents.recipe;
  recipe.plan = reader;
  recipe.watch.emplace(std::move(counter), recipe.results[0].storage, sampled);
  return contents;
}

}  // namespace

int64_t advance_work_clock(int64_t elements) {
  static std::atomic<int64_t> clock = 0;
  // Small ones add up to little, and threads would contend for the clock.
  if (elements < 4096) return clock.load(std::memory_order_relaxed);
  return clock.fetch_add(std::min(elements, int64_t{1} << 32), std::memory_order_relaxed);
}

Recipe::Watch::Watch(c10::VariableVersion counter, const c10::Storage& storage, bool sampled)
    : counter_(std::move(counter)),
      version_(version_of(counter_)),
      fingerprint_(sampled ? std::optional(fingerprint(storage)) : std::nullopt) {}

bool Recipe::Watch::holds(const c10::Storage& storage) const {
  return version_of(counter_) == version_ &&
         (!fingerprint_ || fingerprint(storage) == fingerprint_);
}

Geometry::Geometry(const at::Tensor& tensor)
    : sizes(tensor.sizes()),
      strides(tensor.strides()),
      offset(tensor.storage_offset()),
      storage_bytes(tensor.storage().sym_nbytes().maybe_as_int().value_or(0)),
      bits(tensor.key_set() & kViewBits),
      dtype(tensor.dtype()),
      wrapped_number(tensor.unsafeGetTensorImpl()->is_wrapped_number()) {}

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

Contents contents_of(const at::Tensor& real, const Plan* reader) {
  const c10::VariableVersion& counter = real.unsafeGetTensorImpl()->version_counter();
  const c10::Storage& storage = real.storage();
  // An inference tensor counts no writes, and neither does the owner of memory that PyTorch
  // borrows.
  const bool tiny = real.is_cpu() && storage.nbytes() <= kTinyElements * real.itemsize();
  if ((!counter.enabled() && tiny) || (!storage.resizable() && is_small(storage))) {
    return contents_of(copy_of_storage(storage));
  }
  // Borrowed memory may be a mapped file, which sampling would page in.
  return watched(storage, counter, /*sampled=*/storage.resizable(), reader);
}

c10::Storage mirror(const c10::Storage& real, c10::Device device, Mode& mode) {
  c10::Storage fake = new_fake_storage(real.sym_nbytes(), device, mode);
  FakeStorage::of(fake)->set_contents(contents_of(real));
  return fake;
}

Contents contents_of_exposed(c10::Storage real) {
  Contents contents = contents_of(std::move(real));
  contents.recipe->is_exposed = true;
  return contents;
}

Contents contents_for_reader(Contents contents, const Plan* reader) {
  if (contents.recipe == nullptr || !contents.recipe->is_exposed) return contents;
  const c10::Storage& storage = contents.recipe->results[0].storage;
  if (is_small(storage)) return contents_of(copy_of_storage(storage));
  return watched(storage, c10::VariableVersion::DISABLED, /*sampled=*/true, reader);
}

}  // namespace fake_tensor::dispatch
