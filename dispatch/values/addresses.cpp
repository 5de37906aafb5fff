#include "dispatch/values/addresses.h"

#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <map>

#include "dispatch/core/mode.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/raw_memory.h"
#include "dispatch/values/recipe.h"
#include "dispatch/values/repeated_memory.h"

namespace fake_tensor::dispatch {
namespace {

struct Reserved {
  size_t bytes;
  c10::weak_intrusive_ptr<c10::StorageImpl> fake;
};

struct Reservations {
  Lock lock;
  std::map<const char*, Reserved, std::greater<>> by_start;
  struct sigaction earlier_handler {};
};

Reservations& reservations() {
  static auto* const instance = new Reservations();
  return *instance;
}

// False if the address is none of ours.
bool fill_reservation_at(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  std::unique_lock lock(reservations().lock);
  const auto found = reservations().by_start.lower_bound(byte);
  if (found == reservations().by_start.end() || byte >= found->first + found->second.bytes) {
    return false;
  }
  const char* start = found->first;
  const c10::Storage fake(found->second.fake.lock());
  lock.unlock();
  return fake && host_memory(*FakeStorage::of(fake), /*may_fill=*/false).data() == start;
}

// The fault comes from the very code that wants the values, so this may do what that code could.
void on_fault(int number, siginfo_t* fault, void* /*context*/) {
  try {
    if (fault->si_code == SEGV_ACCERR && fill_reservation_at(fault->si_addr)) return;
  } catch (const std::exception& error) {
    std::cerr << "fake_tensor: native code used the address of a tensor. " << error.what() << '\n';
  }
  const struct sigaction earlier = std::exchange(reservations().earlier_handler, {});
  sigaction(number, &earlier, nullptr);
  if (fault->si_code <= 0) std::raise(number);  // a sent signal would not come again
}

// Each time, since a library may have put a handler of its own in front.
void handle_faults() {
  struct sigaction ours {};
  struct sigaction earlier {};
  ours.sa_sigaction = &on_fault;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &ours, &earlier);
  if (earlier.sa_sigaction != &on_fault) reservations().earlier_handler = earlier;
}

c10::Storage reserve(const c10::Storage& fake) {
  const size_t bytes = fake.nbytes();
  c10::Storage pages = new_pages(bytes, PROT_NONE, [](void* start) {
    const std::lock_guard lock(reservations().lock);
    reservations().by_start.erase(static_cast<const char*>(start));
  });
  const std::lock_guard lock(reservations().lock);
  reservations().by_start.emplace(static_cast<const char*>(pages.data()),
                                  Reserved{bytes, fake.getWeakStorageImpl()});
  handle_faults();
  return pages;
}

}  // namespace

void* address_of(const c10::Storage& fake) {
  FakeStorage& storage = *FakeStorage::of(fake);
  const std::lock_guard lock(recipes_lock());
  const std::shared_ptr<Recipe> recipe = storage.contents().recipe;
  const bool can_wait = storage.logical_device().is_cpu() && !storage.mode()->is_exporting &&
                        recipe != nullptr && !recipe->origin.rest_unknown &&
                        storage.nbytes() > kSmallBytes && memory_of(storage) == nullptr;
  if (!can_wait) return host_memory(storage, /*may_fill=*/false).mutable_data();
  c10::Storage& pages = storage.memory().reserved;
  if (pages && pages.nbytes() != storage.nbytes()) storage.memory().earlier.push_back(pages);
  if (!pages || pages.nbytes() != storage.nbytes()) pages = reserve(fake);
  return pages.mutable_data();
}

void fill_pages_at(const void* address) { fill_reservation_at(address); }

void fill_pages(const c10::Storage& pages, const c10::Storage& values) {
  const size_t bytes = pages.nbytes();
  void* filled = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(filled != MAP_FAILED, "cannot map ", bytes, " bytes of memory");
  std::memcpy(filled, values.data(), bytes);
  TORCH_CHECK(mremap(filled, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages.mutable_data()) !=
                  MAP_FAILED,
              "cannot move ", bytes, " bytes of memory");
}

}  // namespace fake_tensor::dispatch
