#include "dispatch/recipe.h"

#include <absl/hash/hash.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "dispatch/fake_impl.h"

namespace fake_tensor::dispatch {
namespace {

uint32_t version_of(const c10::VariableVersion& counter) {
  return counter.enabled() ? counter.current_version() : 0;
}

size_t fingerprint(const c10::Storage& storage) {
  constexpr size_t kSamples = 32;
  constexpr size_t kSampleBytes = 8;
  const size_t size = storage.nbytes();
  // A large storage that cannot be resized may be a mapped file, which sampling would page in.
  const bool may_be_mapped = !storage.resizable() && size > kTinyElements;
  if (!storage.device().is_cpu() || may_be_mapped || storage.data() == nullptr) return size;
  const std::string_view bytes(static_cast<const char*>(storage.data()), size);
  const size_t step = std::max(size / kSamples / kSampleBytes, size_t{1}) * kSampleBytes;
  size_t hash = size;
  for (size_t at = 0; at < size; at += step)
    hash = absl::HashOf(hash, bytes.substr(at, kSampleBytes));
  return hash;
}

}  // namespace

Recipe::Watch::Watch(c10::VariableVersion counter, const c10::Storage& storage)
    : counter_(std::move(counter)),
      version_(version_of(counter_)),
      fingerprint_(fingerprint(storage)) {}

bool Recipe::Watch::holds(const c10::Storage& storage) const {
  return version_of(counter_) == version_ && fingerprint(storage) == fingerprint_;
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

Contents contents_of(c10::Storage real) {
  auto recipe = std::make_shared<Recipe>();
  recipe->results.push_back({std::move(real)});
  return {std::move(recipe), 0, {}};
}

Contents contents_of(const at::Tensor& real, const Plan* reader) {
  const c10::VariableVersion& counter = real.unsafeGetTensorImpl()->version_counter();
  c10::Storage storage = real.storage();
  // An inference tensor counts no writes, so a small one is copied.
  if (!counter.enabled() && real.is_cpu() && storage.nbytes() > 0 &&
      storage.nbytes() <= kTinyElements * real.itemsize()) {
    c10::Storage copy(c10::Storage::use_byte_size_t{}, storage.sym_nbytes(),
                      c10::GetCPUAllocator());
    std::memcpy(copy.mutable_data(), storage.data(), storage.nbytes());
    storage = std::move(copy);
  }
  Contents contents = contents_of(std::move(storage));
  contents.recipe->plan = reader;
  contents.recipe->watch.emplace(counter, contents.recipe->results[0].storage);
  return contents;
}

}  // namespace fake_tensor::dispatch
