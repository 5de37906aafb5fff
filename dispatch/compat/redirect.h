// Puts a handler in front of a function of libtorch that has no hook.
//
//   bool handler(bool (*original)(int), int argument) { return !original(argument); }
//   redirect<&handler>(&at::some_function);
//
// Calls between shared libraries, and within libtorch, go through tables that the dynamic linker
// fills. We correct those tables, so it works whichever library was loaded first, as in Python.
// A redirect lasts until the process ends. Each use is listed in docs/internals/architecture.md.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "dispatch/compat/version.h"

namespace fake_tensor::compat {

// A function that libtorch exports, by its mangled name. A member function takes `this` as a free
// function takes its first argument.
void* libtorch_symbol(const char* mangled_name);

// The mangled names in libtorch that begin with `start` and have `part` in them.
std::vector<std::string> libtorch_symbols(std::string_view start, std::string_view part);

// Whether the library that defines a function also calls it. A library that was linked with
// -Bsymbolic makes such calls directly, where no table can be corrected.
enum class Callers : bool { kAlsoItsLibrary, kOnlyOthers };

// Stores `function` in `*original`, and has its callers go to `replacement`. A second replacement
// of one function goes between the first and that function.
void replace_function(void* function, void* replacement, void** original, Callers callers);

// The mangled name of the replaced function that has this code, or null. dladdr no longer knows it.
const char* redirected_function_at(uintptr_t address);

// The calls that the linker has resolved already follow only after this. It serves all functions in
// one pass, which takes a few milliseconds.
void finish_redirects();

// Throws if the calls to some function cannot be redirected, since a guarantee rests on each.
void check_redirects();

template <auto kHandler>
struct Redirected;

template <typename Result, typename... Arguments,
          Result (*kHandler)(Result (*)(Arguments...), Arguments...)>
struct Redirected<kHandler> {
  using Function = Result(Arguments...);

  static Result call(Arguments... arguments) {
    return kHandler(reinterpret_cast<Function*>(original), std::forward<Arguments>(arguments)...);
  }
  static inline void* original = nullptr;
};

template <auto kHandler>
void redirect(typename Redirected<kHandler>::Function* function,
              Callers callers = Callers::kAlsoItsLibrary) {
  replace_function(reinterpret_cast<void*>(function),
                   reinterpret_cast<void*>(&Redirected<kHandler>::call),
                   &Redirected<kHandler>::original, callers);
}

template <auto kHandler>
void redirect(const char* mangled_name, Callers callers = Callers::kAlsoItsLibrary) {
  redirect<kHandler>(
      reinterpret_cast<typename Redirected<kHandler>::Function*>(libtorch_symbol(mangled_name)),
      callers);
}

// Member functions, whose addresses C++ does not give.
inline constexpr const char* kUnpickle = "_ZN5torch3jit9Unpickler12parse_ivalueEv";
// Before torch 2.10 it lacks the last parameter, which its handlers only pass on.
inline constexpr const char* kAddGradient =
    kTorchMinor < 10
        ? "_ZN5torch8autograd11InputBuffer3addEmON2at6TensorERKSt8optionalIN3c106StreamEESA_"
        : "_ZN5torch8autograd11InputBuffer3addEmON2at6TensorERKSt8optionalIN3c106StreamEESA_"
          "PNS0_4NodeE";
inline constexpr const char* kSetCooComponents =
    "_ZN2at16SparseTensorImpl29set_indices_and_values_unsafeERKNS_6TensorES3_";
inline constexpr const char* kSetCompressedComponents =
    "_ZN2at19SparseCsrTensorImpl18set_member_tensorsERKNS_6TensorES3_S3_"
    "N3c108ArrayRefINS4_6SymIntEEE";
inline constexpr const char* kUsesMkldnn = "_ZNK2at7Context17userEnabledMkldnnEv";
inline constexpr const char* kIsDeterministic = "_ZNK2at7Context23deterministicAlgorithmsEv";
inline constexpr const char* kSetCpuSeed = "_ZN2at16CPUGeneratorImpl16set_current_seedEm";
inline constexpr const char* kGetCpuSeed = "_ZNK2at16CPUGeneratorImpl12current_seedEv";
inline constexpr const char* kGetCpuState = "_ZNK2at16CPUGeneratorImpl9get_stateEv";
inline constexpr const char* kSetCpuState =
    "_ZN2at16CPUGeneratorImpl9set_stateERKN3c1010TensorImplE";

}  // namespace fake_tensor::compat
