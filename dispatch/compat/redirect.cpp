#include "dispatch/compat/redirect.h"

#include <c10/util/Exception.h>
#include <c10/util/Type.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

namespace fake_tensor::compat {
namespace {

template <typename T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A program or a shared library, as it lies in memory.
struct Library {
  uintptr_t base;
  std::span<const Elf64_Phdr> segments;

  // The PROT_ flags of a page of this library, or zero for any other page.
  int protection_of(uintptr_t page, uintptr_t page_size) const {
    int flags = 0;
    for (const Elf64_Phdr& segment : segments) {
      const uintptr_t begin = base + segment.p_vaddr;
      const uintptr_t end = begin + segment.p_memsz;
      if (page + page_size <= begin || page >= end) continue;
      // The linker makes the whole pages of this part read-only, once it has filled them.
      if (segment.p_type == PT_GNU_RELRO && page + page_size <= end) return PROT_READ;
      if (segment.p_type != PT_LOAD) continue;
      flags |= PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
               ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    }
    return flags;
  }

  // Does nothing unless the word belongs to this library.
  void overwrite(uintptr_t& word, uintptr_t value) const {
    const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    const uintptr_t page = reinterpret_cast<uintptr_t>(&word) / page_size * page_size;
    const int flags = protection_of(page, page_size);
    if (flags == 0) return;
    TORCH_CHECK(mprotect(at_address<void>(page), page_size, flags | PROT_WRITE) == 0,
                "FakeTensorMode: this system does not let the linker's tables be changed");
    std::atomic_ref(word).store(value);
    mprotect(at_address<void>(page), page_size, flags);
  }

  // An entry of the dynamic section, or zero.
  uintptr_t entry(Elf64_Sxword tag) const {
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* item = at_address<Elf64_Dyn>(base + segment.p_vaddr); item->d_tag != DT_NULL;
           ++item) {
        if (item->d_tag == tag) return item->d_un.d_val;
      }
    }
    return 0;
  }

  // The same for an address. glibc has added the base to most of them.
  uintptr_t address(Elf64_Sxword tag) const { return entry(tag) + (entry(tag) < base ? base : 0); }

  // The places where the linker puts the address of a symbol: for calls, and for data.
  std::array<std::span<const Elf64_Rela>, 2> relocations() const {
    const auto table = [&](Elf64_Sxword start, Elf64_Sxword bytes) {
      return std::span(at_address<const Elf64_Rela>(address(start)),
                       entry(bytes) / sizeof(Elf64_Rela));
    };
    return {table(DT_JMPREL, DT_PLTRELSZ), table(DT_RELA, DT_RELASZ).subspan(entry(DT_RELACOUNT))};
  }
};

struct Replacement {
  uintptr_t from;
  uintptr_t to;
  // Until an entry for it is found in the tables of the library that defines it.
  const Elf64_Sym* unproven;
  Dl_info place;
};
std::string failure;
std::vector<Replacement> unfinished;
// Each replacement that callers go to, and where it keeps the function that it calls in turn.
std::vector<std::pair<void*, void**>> in_front;

// The start, the size and the name of each function that was replaced.
auto& renamed() {
  static auto* const all = new std::vector<std::tuple<uintptr_t, size_t, const char*>>();
  return *all;
}

std::vector<Library> loaded_libraries() {
  std::vector<Library> libraries;
  const auto add = [](dl_phdr_info* found, size_t /*size*/, void* list) {
    static_cast<std::vector<Library>*>(list)->push_back(
        {found->dlpi_addr, {found->dlpi_phdr, found->dlpi_phnum}});
    return 0;
  };
  dl_iterate_phdr(add, &libraries);
  return libraries;
}

}  // namespace

void* libtorch_symbol(const char* mangled_name) {
  void* symbol = dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), mangled_name);
  TORCH_INTERNAL_ASSERT(symbol != nullptr, "libtorch no longer exports ", mangled_name);
  return symbol;
}

std::vector<std::string> libtorch_symbols(std::string_view start, std::string_view part) {
  link_map* libtorch = nullptr;
  dlinfo(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP,
         static_cast<void*>(&libtorch));
  const std::vector<Library> libraries = loaded_libraries();
  const Library& library = *std::ranges::find(libraries, libtorch->l_addr, &Library::base);
  const std::string_view table(at_address<char>(library.address(DT_STRTAB)),
                               library.entry(DT_STRSZ));
  std::vector<std::string> names;
  for (size_t at = 0; at < table.size();) {
    const std::string_view name(&table[at]);
    if (name.starts_with(start) && name.find(part) != name.npos) names.emplace_back(name);
    at += name.size() + 1;
  }
  return names;
}

void replace_function(void* function, void* replacement, void** original, Callers callers) {
  for (const auto& [first, next] : in_front) {
    if (function != first && function != *next) continue;
    *original = std::exchange(*next, replacement);
    return;
  }
  in_front.emplace_back(replacement, original);
  *original = function;
  const auto to = reinterpret_cast<uintptr_t>(replacement);
  Dl_info owner{};
  void* symbol = nullptr;
  dladdr1(function, &owner, &symbol, RTLD_DL_SYMENT);
  TORCH_INTERNAL_ASSERT(symbol != nullptr && owner.dli_saddr == function);
  const auto* unproven =
      callers == Callers::kOnlyOthers ? nullptr : static_cast<Elf64_Sym*>(symbol);
  unfinished.push_back({reinterpret_cast<uintptr_t>(function), to, unproven, owner});
  renamed().push_back({reinterpret_cast<uintptr_t>(function),
                       static_cast<Elf64_Sym*>(symbol)->st_size, owner.dli_sname});
  // For the calls that the linker has yet to resolve, also those of libraries that are loaded
  // later. A constructor has two names.
  for (int name = 0; name < 2 && symbol != nullptr && owner.dli_saddr == function; ++name) {
    for (const Library& library : loaded_libraries()) {
      library.overwrite(static_cast<Elf64_Sym*>(symbol)->st_value, to - library.base);
    }
    dladdr1(function, &owner, &symbol, RTLD_DL_SYMENT);
  }
}

const char* redirected_function_at(uintptr_t address) {
  for (const auto& [start, size, name] : renamed()) {
    if (address - start < size) return name;
  }
  return nullptr;
}

// A sanitizer takes some entries of the tables for the gaps between globals.
[[gnu::no_sanitize("address")]] void finish_redirects() {
  for (const Library& library : loaded_libraries()) {
    const auto* symbols = at_address<const Elf64_Sym>(library.address(DT_SYMTAB));
    for (const std::span<const Elf64_Rela> table : library.relocations()) {
      for (const Elf64_Rela& relocation : table) {
        if (relocation.r_offset % sizeof(uintptr_t) != 0) continue;
        auto* word = at_address<uintptr_t>(library.base + relocation.r_offset);
        const uintptr_t value = *word;
        const Elf64_Sym* symbol = symbols + ELF64_R_SYM(relocation.r_info);
        for (Replacement& one : unfinished) {
          if (value == one.from) library.overwrite(*word, one.to);
          if (symbol == one.unproven) one.unproven = nullptr;
        }
      }
    }
  }
  for (const Replacement& one : std::exchange(unfinished, {})) {
    if (one.unproven == nullptr || !failure.empty()) continue;
    failure = c10::str(
        "FakeTensorMode: ", one.place.dli_fname, " calls its own ",
        c10::demangle(one.place.dli_sname),
        " directly, as it does when linked with -Bsymbolic. Fake tensors would go unnoticed there, "
        "and could be saved as zeros. Use a build of PyTorch that was linked without that option.");
  }
}

void check_redirects() { TORCH_CHECK(failure.empty(), failure); }

}  // namespace fake_tensor::compat
