#include "dispatch/values/recipe.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <cstring>

#include "dispatch/values/evaluate.h"
#include "dispatch/values/repeated_memory.h"

namespace fake_tensor::dispatch {
namespace {

// A buffer that is filled again for each batch would spoil all that came from it before. Copies of
// such memory may take this much in all.
constexpr int64_t kBytesForCopies = int64_t{256} << 20;

// Only the spans are copied, and only they take memory. Null if the copies have no room left.
c10::Storage copy_within_bound(const c10::Storage& real, const Spans& spans, int64_t bytes) {
  static std::atomic<int64_t> taken = 0;
  bytes = std::max(bytes, kSmallBytes);
  if (taken + bytes > kBytesForCopies) return {};
  c10::Storage copy =
      new_pages(real.nbytes(), PROT_READ | PROT_WRITE, [bytes](void*) { taken -= bytes; });
  taken += bytes;
  for (const auto [begin, end] : spans) {
    if (end > real.nbytes()) continue;
    std::memcpy(static_cast<char*>(copy.mutable_data()) + begin,
                static_cast<const char*>(real.data()) + begin, end - begin);
  }
  return copy;
}

Contents as_it_is_now(const c10::Storage& real, Spans spans, const Plan* reader) {
  int64_t held = 0;
  for (const auto [begin, end] : spans) held += static_cast<int64_t>(end - begin);
  c10::Storage copy;
  if (real.device().is_cpu() && is_readable(real)) {
    if (real.nbytes() <= kSmallBytes || is_computing()) {
      copy = copy_of_storage(real);
    } else if (is_foreign(real)) {
      copy = copy_within_bound(real, spans, held);
    }
  }
  Contents contents = contents_of(copy ? copy : real);
  Recipe& recipe = *contents.recipe;
  if (!copy) {
    recipe.plan = reader;
    recipe.watch = std::make_unique<Watch>(real, std::move(spans));
    if (recipe.watch->is_file()) held = 0;
  }
  recipe.cost.held_bytes.store(held, std::memory_order_relaxed);
  return contents;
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
      if (link != nullptr && (link->cost.depth > 64 || link->draw.pending > 64)) {
        doomed.push_back(std::move(link));
      }
    };
    for (Source& source : recipe.sources) take(source.contents.recipe);
    take(recipe.draw.previous);
  };
  take_links(*this);
  while (!doomed.empty()) {
    const std::shared_ptr<Recipe> next = std::move(doomed.back());
    doomed.pop_back();
    if (next.use_count() == 1) take_links(*next);
  }
}

void Recipe::forget_sources() {
  sources.clear();
  arguments.clear();
  cost.depth = cost.work = cost.largest = cost.held_bytes = 0;
  cost.begun = kNever;
  is_past_bounds = false;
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
  return as_it_is_now(real.storage(), {Geometry(real).span()}, reader);
}

Contents storage_contents_of(const at::Tensor& real) {
  return as_it_is_now(real.storage(), {{0, real.storage().nbytes()}}, nullptr);
}

Contents contents_for_reader(Contents contents, const Plan* reader, std::optional<Spans> spans) {
  const c10::Storage* real = exposed_memory(contents);
  if (real == nullptr) return contents;
  Contents now = as_it_is_now(*real, std::move(spans).value_or(Spans{{0, real->nbytes()}}), reader);
  if (const Bytes& bytes = contents.recipe->results[0]; bytes.missing.defined()) {
    const ComputingForReal for_real;
    now.recipe->results[0].missing = bytes.missing.clone();
    now.recipe->results[0].why_missing = bytes.why_missing;
    now.recipe->origin.rest_unknown = contents.recipe->origin.rest_unknown;
  }
  return now;
}

const c10::Storage* exposed_memory(const Contents& contents) {
  const bool is_exposed = contents.recipe != nullptr && contents.recipe->is_exposed;
  return is_exposed ? &contents.recipe->results[0].storage : nullptr;
}

const c10::Storage* memory_of(FakeStorage& storage) {
  const HostMemory* memory = storage.memory_if_any();
  const c10::Storage* real = memory != nullptr ? exposed_memory(memory->contents) : nullptr;
  return real != nullptr && storage.sym_nbytes() == real->sym_nbytes() ? real : nullptr;
}

bool is_in_its_memory(FakeStorage& storage) {
  return memory_of(storage) != nullptr &&
         storage.contents().recipe == storage.memory().contents.recipe;
}

c10::Storage mirror(const c10::Storage& real, Contents contents, c10::Device device, Mode& mode) {
  c10::Storage fake = new_fake_storage(real.sym_nbytes(), device, mode);
  FakeStorage::of(fake)->set_contents(std::move(contents));
  return fake;
}

}  // namespace fake_tensor::dispatch
