#include "dispatch/values/run_recipe.h"

#include <ATen/ops/from_blob.h>

#include <cstring>

#include "dispatch/core/call.h"
#include "dispatch/values/cpu_kernels.h"
#include "dispatch/values/draws.h"
#include "dispatch/values/repeated_memory.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

at::Tensor over(c10::Storage storage, const Geometry& geometry) {
  const auto keys = c10::DispatchKeySet(c10::DispatchKey::CPU) | geometry.bits;
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys, geometry.dtype);
  impl->set_sizes_and_strides(c10::IntArrayRef(geometry.sizes), geometry.strides, geometry.offset);
  if (geometry.wrapped_number) impl->set_wrapped_number(true);
  return at::Tensor(std::move(impl));
}

at::Tensor all_missing(int64_t bytes) {
  return over(repeated_memory("\1", bytes), Geometry(bytes, caffe2::TypeMeta::Make<bool>()));
}

// The flags of the bytes that a tensor sees.
at::Tensor flags_under(const at::Tensor& missing, const Geometry& geometry) {
  const auto item = static_cast<int64_t>(geometry.dtype.itemsize());
  c10::DimVector sizes = geometry.sizes;
  c10::DimVector strides = geometry.strides;
  for (int64_t& stride : strides) stride *= item;
  sizes.push_back(item);
  strides.push_back(1);
  return missing.as_strided(sizes, strides, geometry.offset * item);
}

// A private copy to write to, grown to the size that the storage had at the time.
Bytes writable(Bytes old, int64_t size, bool replaced_whole) {
  if (replaced_whole) return {new_real_storage(size)};
  const int64_t kept = old.storage ? std::min<int64_t>(size, old.storage.nbytes()) : 0;
  const bool exclusive = old.storage && old.storage.unique() && old.storage.resizable() &&
                         old.owner == Bytes::Owner::kRecipe;
  if (exclusive && kept == size && (!old.missing.defined() || old.missing.use_count() == 1)) {
    return old;
  }
  Bytes bytes{new_real_storage(size), {}, old.why_missing};
  if (kept > 0) std::memcpy(bytes.storage.mutable_data(), old.storage.data(), kept);
  if (kept == size && !old.missing.defined()) return bytes;
  bytes.missing = all_missing(size);
  const at::Tensor start = bytes.missing.narrow(0, 0, kept);
  old.missing.defined() ? start.copy_(old.missing.narrow(0, 0, kept)) : start.zero_();
  return bytes;
}

bool is_dense_from_start(const at::Tensor& tensor, const Geometry& geometry) {
  return tensor.is_non_overlapping_and_dense() && geometry.offset == 0 &&
         static_cast<int64_t>(tensor.nbytes()) == geometry.storage_bytes;
}

bool has_layout(const at::Tensor& tensor, const Geometry& geometry) {
  return tensor.dtype() == geometry.dtype && tensor.sizes() == c10::IntArrayRef(geometry.sizes) &&
         tensor.strides() == c10::IntArrayRef(geometry.strides) &&
         (tensor.key_set() & kViewBits) == geometry.bits && is_dense_from_start(tensor, geometry);
}

// The memory of `tensor` alone, which may be a slice of a larger buffer or of a mapped file.
c10::Storage borrow(const at::Tensor& tensor) {
  if (tensor.storage().nbytes() == tensor.nbytes()) return tensor.storage();
  return at::from_blob(
             const_cast<void*>(tensor.const_data_ptr()), {static_cast<int64_t>(tensor.nbytes())},
             [owner = tensor.storage()](void*) {}, at::TensorOptions(at::kByte))
      .storage();
}

// Lays a result out as the fake tensor is, which on cuda may differ from what the CPU chose.
Bytes store(const at::Tensor& result, const Geometry& geometry) {
  // An auxiliary output that only CUDA fills.
  if (!result.defined() || result.sizes() != c10::IntArrayRef(geometry.sizes)) return {};
  if (has_layout(result, geometry) && result.storage().unique()) return {borrow(result)};
  Geometry plain = geometry;
  plain.bits = plain.bits.remove(c10::DispatchKey::ZeroTensor);
  Bytes bytes{new_real_storage(geometry.storage_bytes)};
  const at::Tensor laid_out = over(bytes.storage, plain);
  if (!is_dense_from_start(laid_out, geometry) && geometry.storage_bytes > 0) {
    bytes.missing = all_missing(geometry.storage_bytes);
    flags_under(bytes.missing, geometry).fill_(false);
  }
  laid_out.copy_(result);
  return bytes;
}

// Makes the generator an argument of the call, or gives it back if the operator takes none.
at::Generator hand_over(const at::Generator& generator, const Plan& plan,
                        torch::jit::Stack& stack) {
  if (!generator.defined() || plan.generator == Plan::kAbsent) return generator;
  stack[plan.generator] = generator;
  return {};
}

torch::jit::Stack cpu_arguments(const Recipe& recipe) {
  const Plan& plan = *recipe.plan;
  torch::jit::Stack stack = recipe.arguments;
  if (plan.device != Plan::kAbsent) stack[plan.device] = c10::Device(c10::kCPU);
  if (plan.pin_memory != Plan::kAbsent) stack[plan.pin_memory] = false;
  // A draw is skipped under other settings than its own.
  const size_t dtype = plan.signature.position_of("dtype");
  if (dtype < stack.size() && plan.device != Plan::kAbsent && recipe.outputs.size() == 1) {
    stack[dtype] = recipe.outputs[0].geometry.dtype.toScalarType();
  }
  return stack;
}

// A tensor of which only the metadata matters.
at::Tensor uninitialized(const Geometry& geometry) {
  return over(new_real_storage(geometry.span().end), geometry);
}

// Moves between devices are most of what happens to a weight, and change no byte.
std::optional<std::vector<Bytes>> as_plain_copy(const Recipe& recipe,
                                                const std::vector<Bytes>& sources) {
  const bool into_self = recipe.plan->writes;
  if (recipe.plan->traits.values != meta::Values::kSameBytes ||
      (into_self && recipe.sources.size() != 2)) {
    return {};
  }
  const Recipe::Input& from = recipe.inputs.back();
  const at::Tensor source = view_of(sources[from.source], from.geometry);
  if (!has_layout(source, into_self ? recipe.inputs[0].geometry : recipe.outputs[0].geometry)) {
    return {};
  }
  std::vector<Bytes> results(recipe.outputs.size() + sources.size());
  results[0] = {.storage = borrow(source), .owner = sources[from.source].owner};
  return results;
}

// A large constant comes from running the operator for one element.
std::optional<std::vector<Bytes>> as_constant(Recipe& recipe, const std::vector<Bytes>& sources) {
  const Plan& plan = *recipe.plan;
  if (plan.traits.values != meta::Values::kConstant || recipe.own_largest <= kCheapElements ||
      !plan.signature.outs.empty()) {
    return {};
  }
  const Geometry& whole = plan.writes ? recipe.inputs[0].geometry : recipe.outputs.at(0).geometry;
  if (!whole.bits.empty() || !is_dense_from_start(over(new_real_storage(0), whole), whole))
    return {};
  const at::Tensor one = run_for_elements(recipe, 1, sources);
  std::vector<Bytes> results(recipe.outputs.size() + sources.size());
  results[0] = {repeated_memory({static_cast<const char*>(one.const_data_ptr()), one.itemsize()},
                                whole.storage_bytes)};
  return results;
}

[[noreturn]] void throw_partly_written(const Bytes& bytes) {
  const Problem rest = bytes.why_missing.explain();
  throw MissingBytes(
      {"only a part of it was written, and for the rest, " + rest.cause, rest.advice});
}

// Runs a gather or a scatter on the flags of its first argument, for each byte of an element. A
// gather then shows whether it picks a missing byte, and a scatter clears the flags where it
// writes.
void run_on_flags(const Plan& plan, const torch::jit::Stack& arguments, const Bytes& bytes,
                  const Geometry& geometry) {
  for (const at::Tensor& flags : flags_under(bytes.missing, geometry).unbind(-1)) {
    torch::jit::Stack stack = arguments;
    stack[0] = flags;
    for (size_t position = 1; position < stack.size(); ++position) {
      if (!meta::lists("value values src source", plan.signature.arguments[position])) continue;
      c10::IValue& value = stack[position];
      value = value.isTensor() ? c10::IValue(flags.new_zeros({}).expand(value.toTensor().sizes()))
                               : c10::IValue(false);
    }
    plan.op.callBoxed(stack);
    if (!plan.writes && stack[0].toTensor().any().item<bool>()) throw_partly_written(bytes);
  }
}

// A user's kernel may be wrong about what it writes to and what it draws, which must harm nothing
// real.
void run_user_kernel(const Recipe& recipe, torch::jit::Stack& stack) {
  const Plan& plan = *recipe.plan;
  if (plan.is_unloaded) throw MissingBytes({"the library of " + plan.name + " was unloaded"});
  const bool drew = undo_real_draws([&] { plan.op.callBoxed(stack); });
  if (!drew) return;
  throw MissingBytes({"the CPU kernel of " + plan.name + " draws random numbers",
                      "Give the operator a `Generator? generator` argument, and draw from that."});
}

}  // namespace

at::Tensor view_of(const Bytes& bytes, const Geometry& geometry) {
  if (geometry.numel() == 0) return over(new_real_storage(0), geometry);
  if (geometry.bits.has(c10::DispatchKey::ZeroTensor)) {
    Geometry plain = geometry;
    plain.bits = {};
    return uninitialized(plain).zero_();
  }
  if (!bytes.storage) {
    throw MissingBytes({"the CPU kernel does not give this output in these sizes"});
  }
  if (geometry.span().end > bytes.storage.nbytes()) {
    throw MissingBytes(
        {"its storage was resized, which left it uninitialized", Unknown{}.explain().advice});
  }
  if (bytes.missing.defined() && flags_under(bytes.missing, geometry).any().item<bool>()) {
    throw_partly_written(bytes);
  }
  return over(bytes.storage, geometry);
}

at::Tensor run_for_elements(const Recipe& recipe, int64_t elements,
                            const std::vector<Bytes>& sources,
                            const std::optional<at::Generator>& generator) {
  const Plan& plan = *recipe.plan;
  torch::jit::Stack stack = cpu_arguments(recipe);
  if (const auto size = plan.op.schema().argumentIndexWithName("size")) {
    stack[*size] = std::vector<int64_t>{elements};
  }
  for (const Recipe::Input& input : recipe.inputs) {
    stack[input.position] = input.read ? view_of(sources[input.source], input.geometry)
                                       : uninitialized(Geometry(elements, input.geometry.dtype));
  }
  if (const auto format = plan.op.schema().argumentIndexWithName("memory_format")) {
    stack[*format] = c10::IValue();
  }
  const DrawingFor drawing(hand_over(generator.value_or(at::Generator()), plan, stack));
  plan.op.callBoxed(stack);
  return stack[0].toTensor();
}

std::vector<Bytes> run_recipe(Recipe& recipe, std::vector<Bytes> sources) {
  const Plan& plan = *recipe.plan;
  const UsingSettings settings(recipe.settings);
  if (std::ranges::none_of(recipe.sources, &Recipe::Source::in_place)) {
    if (auto results = as_plain_copy(recipe, sources)) return std::move(*results);
    if (auto results = as_constant(recipe, sources)) return std::move(*results);
  }
  const bool is_users = plan.kernel == Kernel::kUser && plan.row == nullptr;
  const bool scatters = plan.traits.values == meta::Values::kScattered &&
                        recipe.inputs[0].written && !recipe.inputs[0].read;
  const bool gathers = plan.traits.values == meta::Values::kGathered && !plan.writes;
  std::vector<bool> prepared(sources.size());
  for (const Recipe::Input& input : recipe.inputs) {
    if (!input.written || prepared[input.source] || recipe.sources[input.source].in_place) continue;
    prepared[input.source] = true;
    Bytes& bytes = sources[input.source];
    const Geometry& geometry = input.geometry;
    const bool whole = !bytes.storage && !scatters &&
                       is_dense_from_start(over(new_real_storage(0), geometry), geometry);
    bytes = writable(std::move(bytes), geometry.storage_bytes, whole);
  }

  torch::jit::Stack stack = cpu_arguments(recipe);
  for (const Recipe::Input& input : recipe.inputs) {
    const Bytes& bytes = sources[input.source];
    const bool is_checked_below = gathers && input.position == 0;
    at::Tensor tensor =
        input.read      ? view_of(is_checked_below ? Bytes{bytes.storage} : bytes, input.geometry)
        : input.written ? over(bytes.storage, input.geometry)
                        : uninitialized(input.geometry);
    if (is_users && !input.written) tensor = tensor.clone();
    put_operand(stack[input.position], input.is_list, input.index, std::move(tensor));
  }
  if ((gathers || scatters) && sources[0].missing.defined()) {
    run_on_flags(plan, stack, sources[0], recipe.inputs[0].geometry);
  }
  const at::Generator generator =
      recipe.draw.generator_before ? recipe.draw.generator_before->clone() : at::Generator();
  const DrawingFor drawing(hand_over(generator, plan, stack));
  if (is_users) run_user_kernel(recipe, stack);
  const std::vector<at::Tensor> returned =
      is_users ? tensors_among(stack) : run_on_cpu(recipe, std::move(stack));
  if (recipe.draw.generator_before) recipe.draw.generator_after = generator;

  for (const at::Tensor& result : returned) {
    // Assumed values are finite, so that 0 / 0 skips no step.
    if (recipe.origin.is_guess && result.defined() && result.is_floating_point() &&
        result.itemsize() > 1) {
      result.nan_to_num_(0, 0, 0);
    }
  }
  std::vector<Bytes> results;
  results.reserve(recipe.outputs.size() + sources.size());
  for (const Recipe::Output& output : recipe.outputs) {
    const bool is_given = output.index < returned.size();
    results.push_back(is_given ? store(returned[output.index], output.geometry) : Bytes{});
  }
  for (const Recipe::Input& input : recipe.inputs) {
    const at::Tensor& missing = sources[input.source].missing;
    if (input.written && !scatters && missing.defined())
      flags_under(missing, input.geometry).fill_(false);
  }
  for (size_t source = 0; source < sources.size(); ++source) {
    results.push_back(prepared[source] ? std::move(sources[source]) : Bytes{});
  }
  return results;
}

}  // namespace fake_tensor::dispatch
