#include "dispatch/values/computation.h"

#include <cstring>
#include <fstream>

#include "dispatch/values/cpu_kernels.h"
#include "dispatch/values/draws.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/repeated_memory.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

// A GPU leaves whatever was there. NaN and the largest integer make a test fail that depends on it,
// and are what `torch.use_deterministic_algorithms` promises.
c10::Storage leftovers(c10::ScalarType dtype, size_t bytes) {
  std::string element(c10::elementSize(dtype), '\xFF');
  if (dtype == c10::kBool) element.back() = 1;
  if (c10::isIntegralType(dtype, /*includeBool=*/false) && c10::isSignedType(dtype)) {
    element.back() = 0x7F;
  }
  return repeated_memory(element, bytes);
}

// A line such as "MemAvailable: 123 kB" in that file, in bytes.
size_t bytes_listed(const char* file, std::string_view label) {
  std::ifstream lines(file);
  size_t kibibytes = 0;
  for (std::string word; lines >> word;) {
    if (word == label) lines >> kibibytes;
  }
  return kibibytes << 10;
}

// Linux would grant the memory, and then kill the whole run for touching it. Bytes that are
// `rewritten` may be resident already.
void check_host_has_room(std::string_view op, size_t fresh, size_t rewritten = 0) {
  constexpr size_t kWorthAsking = size_t{1} << 28;
  if (fresh + rewritten < kWorthAsking) return;
  const size_t resident = bytes_listed("/proc/self/status", "RssAnon:");
  size_t room = bytes_listed("/proc/meminfo", "MemAvailable:");
  if (size_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    room = std::min(room, limit - std::min(limit, resident));
  }
  const size_t needed = fresh + rewritten - std::min(rewritten, resident);
  if (needed <= room) return;
  raise(Failure::kUnknownValue,
        c10::str(op, " cannot be computed here, since it needs ", needed >> 20,
                 " MiB and this host has ", room >> 20,
                 " MiB free. Run this test at smaller sizes, or on a real GPU."));
}

void set_memory(FakeStorage& storage, c10::Storage memory) {
  storage.set_contents(storage.memory().contents = contents_of_exposed(std::move(memory)));
}

void copy_start(const c10::Storage& from, const c10::Storage& to) {
  const size_t bytes = std::min(from.nbytes(), to.nbytes());
  if (bytes > 0) std::memmove(to.mutable_data(), from.data(), bytes);
}

std::shared_ptr<Recipe> recipe_in_memory(const Call& call, const FreshTensors& fresh) {
  for (const Operand& operand : call.operands) {
    if (operand.storage != nullptr && (operand.argument->read || operand.written)) {
      own_memory(*operand.storage, operand.tensor->scalar_type());
    }
  }
  size_t made = 0;
  size_t rewritten = 0;
  for (const Fresh& output : fresh) made += fake_storage(*output.tensor)->nbytes();
  for (const Operand& operand : call.operands) {
    if (operand.written && operand.storage != nullptr) rewritten += operand.tensor->nbytes();
  }
  std::shared_ptr<Recipe> recipe = record_call(call, fresh);
  // A new constant repeats a few pages.
  if (call.plan.traits.values == meta::Values::kConstant) made = 0;
  check_host_has_room(call.plan.name, made, rewritten);
  recipe->settings = Settings::now(/*multiplies=*/false);
  if (call.plan.generator != Plan::kAbsent) recipe->arguments[call.plan.generator] = c10::IValue();
  return recipe;
}

std::vector<Bytes> run_in_memory(Recipe& recipe, const at::Generator& generator) {
  std::vector<Bytes> sources;
  sources.reserve(recipe.sources.size());
  for (const Recipe::Source& source : recipe.sources) {
    const std::shared_ptr<Recipe>& leaf = source.contents.recipe;
    sources.push_back(leaf != nullptr ? leaf->results[0] : Bytes{});
  }
  const DrawingFor drawing(generator);
  const ComputingForReal for_real;
  const ComputingAsCuda as_cuda;
  std::string cause;
  try {
    return run_recipe(recipe, std::move(sources));
  } catch (const MissingBytes& missing) {
    cause = missing.problem.cause;
  } catch (const c10::Error& error) {
    if (!is_limit_of_cpu(error)) throw;
    const std::string message = error.what_without_backtrace();
    cause = message.substr(0, std::min(message.find(". "), message.find('\n')));
  }
  raise(Failure::kUnknownValue,
        c10::str(recipe.plan->name, " cannot be computed without a GPU (", cause,
                 "). Values come from the CPU's kernels, so run this test on a real GPU."));
}

}  // namespace

const c10::Storage& own_memory(FakeStorage& storage, c10::ScalarType dtype) {
  if (is_in_its_memory(storage)) return *memory_of(storage);
  const std::lock_guard lock(recipes_lock());
  const Contents contents = storage.contents();
  const c10::Storage memory = leftovers(dtype, storage.nbytes());
  if (contents.recipe != nullptr) {
    check_host_has_room("A tensor's values", 2 * storage.nbytes());
    copy_start(bytes_of(contents, "compute_values").storage, memory);
  } else if (contents.unknown.reason != Unknown::Reason::kUninitialized && memory.nbytes() > 0) {
    raise_unknown("compute_values", {{"an argument", contents.unknown.explain()}});
  }
  set_memory(storage, memory);
  return *memory_of(storage);
}

at::Tensor on_host(const at::Tensor& tensor) {
  if (!is_fake(tensor)) return tensor;
  const c10::Storage& memory = own_memory(*fake_storage(tensor), tensor.scalar_type());
  return tensor.numel() > 0 ? view_of({memory}, Geometry(tensor)) : view_of({}, Geometry(tensor));
}

at::Tensor on_device(const at::Tensor& real, c10::Device device, Mode& mode) {
  const c10::Storage& memory = real.storage();
  at::Tensor fake = fake_like(real, new_fake_storage(memory.sym_nbytes(), device, mode));
  set_memory(*fake_storage(fake), memory.unique() ? memory : copy_of_storage(memory));
  return fake;
}

void compute(const Call& call, const FreshTensors& fresh, const at::Generator& generator) {
  std::vector<Bytes> results = run_in_memory(*recipe_in_memory(call, fresh), generator);
  for (size_t index = 0; index < fresh.size(); ++index) {
    FakeStorage& storage = *fake_storage(*fresh[index].tensor);
    c10::Storage& result = results[index].storage;
    if (!result) {
      storage.set_contents({.unknown = {&call.plan, nullptr, Unknown::Reason::kNotComputed}});
    } else {
      const bool is_own = results[index].owner == Bytes::Owner::kRecipe && result.unique();
      set_memory(storage, is_own ? std::move(result) : copy_of_storage(result));
    }
  }
}

std::function<void()> computation_of(const Call& call, const FreshTensors& fresh,
                                     at::Generator generator) {
  std::vector<c10::Storage> places;
  for (const Fresh& output : fresh) {
    places.push_back(own_memory(*fake_storage(*output.tensor), output.tensor->scalar_type()));
  }
  return [recipe = recipe_in_memory(call, fresh), places, generator = std::move(generator)] {
    const std::vector<Bytes> results = run_in_memory(*recipe, generator);
    for (size_t index = 0; index < places.size(); ++index) {
      if (results[index].storage) copy_start(results[index].storage, places[index]);
    }
  };
}

}  // namespace fake_tensor::dispatch
