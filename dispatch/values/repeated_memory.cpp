#include "dispatch/values/repeated_memory.h"

#include <absl/cleanup/cleanup.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

constexpr size_t kMinTile = size_t{1} << 20;
constexpr size_t kUsualTile = size_t{64} << 20;
// A process may have 65,530 mappings.
constexpr size_t kFewestTiles = 64;
constexpr size_t kMostTiles = 1024;

void fill(void* start, size_t bytes, std::string_view element) {
  auto* memory = static_cast<char*>(start);
  std::memcpy(memory, element.data(), std::min(element.size(), bytes));
  for (size_t done = element.size(); done < bytes; done *= 2) {
    std::memcpy(memory + done, memory, std::min(done, bytes - done));
  }
}

void* map(void* place, size_t bytes, int flags, int file) {
  void* memory = mmap(place, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
  TORCH_CHECK(memory != MAP_FAILED, "cannot map ", bytes, " bytes of memory");
  return memory;
}

}  // namespace

c10::Storage new_pages(size_t bytes, int protection, std::function<void(void*)> on_free) {
  void* start =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(start != MAP_FAILED, "cannot map ", bytes, " bytes of memory");
  auto unmap = [bytes, on_free = std::move(on_free)](void* memory) {
    if (on_free) on_free(memory);
    munmap(memory, bytes);
  };
  return {c10::Storage::use_byte_size_t{}, bytes,
          c10::InefficientStdFunctionContext::makeDataPtr(start, std::move(unmap), c10::kCPU),
          c10::GetCPUAllocator(), /*resizable=*/true};
}

c10::Storage repeated_memory(std::string_view element, size_t bytes) {
  const size_t tiles = std::clamp(bytes / kUsualTile, kFewestTiles, kMostTiles);
  const size_t tile = (bytes / tiles / kMinTile + 1) * kMinTile;
  if (bytes <= kFewestTiles * kMinTile) {
    c10::Storage storage = new_real_storage(bytes);
    if (bytes > 0) fill(storage.mutable_data(), bytes, element);
    return storage;
  }
  const size_t size = (bytes / tile + 1) * tile;
  c10::Storage storage = new_pages(size, PROT_READ | PROT_WRITE, nullptr);
  storage.set_nbytes(bytes);
  auto* start = static_cast<char*>(storage.mutable_data());
  if (element.find_first_not_of('\0') == std::string_view::npos) return storage;

  // One tile is filled, and mapped again and again. A write to a page gets a private copy of it.
  const int file = memfd_create("fake_tensor constant", MFD_CLOEXEC);
  const absl::Cleanup closes = [&] { close(file); };
  TORCH_CHECK(ftruncate(file, static_cast<off_t>(tile)) == 0, "cannot make a file in memory");
  fill(map(start, tile, MAP_SHARED | MAP_FIXED, file), tile, element);
  for (size_t at = 0; at < size; at += tile) map(start + at, tile, MAP_PRIVATE | MAP_FIXED, file);
  return storage;
}

}  // namespace fake_tensor::dispatch
