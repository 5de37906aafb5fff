#include "dispatch/values/run_recipe.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>

#include <cstring>

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {
namespace {

at::Tensor over(c10::Storage storage, const Geometry& geometry) {
  const auto keys = c10::DispatchKeySet(c10::DispatchKey::CPU) | geometry.bits;
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys, geometry.dtype);
  impl->set_sizes_and_strides(c10::IntArrayRef(geometry.sizes), geometry.strides, geometry.offset);
  if (geometry.wrapped_number) impl->set_wrapped_number(true);
  return at::Tensor(std::move(impl));
}

size_t extent(const Geometry& geometry) {
  return at::detail::computeStorageNbytes(c10::IntArrayRef(geometry.sizes), geometry.strides,
                                          geometry.dtype.itemsize(), geometry.offset);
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
  const bool exclusive = old.storage && old.storage.unique() && old.storage.resizable();
  if (exclusive && kept == size && (!old.missing.defined() || old.missing.use_count() == 1)) {
    return old;
  }
  Bytes bytes{new_real_storage(size), {}, old.why_missing};
  if (kept > 0) std::memcpy(bytes.storage.mutable_data(), old.storage.data(), kept);
  if (kept == size && !old.missing.defined()) return bytes;
  bytes.missing = at::ones({size}, at::kBool);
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
    bytes.missing = at::ones({geometry.storage_bytes}, at::kBool);
    flags_under(bytes.missing, geometry).fill_(false);
  }
  laid_out.copy_(result);
  return bytes;
}

torch::jit::Stack cpu_arguments(Recipe& recipe) {
  const Plan& plan = *recipe.plan;
  torch::jit::Stack stack = recipe.arguments;
  if (plan.device != Plan::kAbsent) stack[plan.device] = c10::Device(c10::kCPU);
  if (plan.pin_memory != Plan::kAbsent) stack[plan.pin_memory] = false;
  if (recipe.generator_before) stack[plan.generator] = recipe.generator_before->clone();
  // A factory takes the default dtype, which may have changed since.
  const auto dtype = plan.op.schema().argumentIndexWithName("dtype");
  if (dtype && plan.device != Plan::kAbsent && recipe.outputs.size() == 1) {
    stack[*dtype] = recipe.outputs[0].geometry.dtype.toScalarType();
  }
  return stack;
}

// A tensor of which only the metadata matters.
at::Tensor uninitialized(const Geometry& geometry) {
  return over(new_real_storage(extent(geometry)), geometry);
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
  results[0] = {borrow(source)};
  return results;
}

}  // namespace

at::Tensor view_of(const Bytes& bytes, const Geometry& geometry) {
  if (geometry.numel() == 0) return over(new_real_storage(0), geometry);
  if (geometry.bits.has(c10::DispatchKey::ZeroTensor)) {
    Geometry plain = geometry;
    plain.bits = {};
    return uninitialized(plain).zero_();
  }
  if (!bytes.storage) throw MissingBytes("the CPU kernel does not give this output");
  if (extent(geometry) > bytes.storage.nbytes()) {
    throw MissingBytes("its storage was resized, which left it uninitialized");
  }
  if (bytes.missing.defined() && flags_under(bytes.missing, geometry).any().item<bool>()) {
    throw MissingBytes("only a part of it was written, and for the rest, " +
                       bytes.why_missing.explain());
  }
  return over(bytes.storage, geometry);
}

std::vector<Bytes> run_recipe(Recipe& recipe, std::vector<Bytes> sources, bool may_share) {
  const Plan& plan = *recipe.plan;
  if (may_share) {
    if (auto results = as_plain_copy(recipe, sources)) return std::move(*results);
  }
  std::vector<bool> prepared(sources.size());
  for (const Recipe::Input& input : recipe.inputs) {
    if (!input.written || prepared[input.source]) continue;
    prepared[input.source] = true;
    Bytes& bytes = sources[input.source];
    const Geometry& geometry = input.geometry;
    const bool whole =
        !bytes.storage && is_dense_from_start(over(new_real_storage(0), geometry), geometry);
    bytes = writable(std::move(bytes), geometry.storage_bytes, whole);
  }

  torch::jit::Stack stack = cpu_arguments(recipe);
  for (const Recipe::Input& input : recipe.inputs) {
    const Bytes& bytes = sources[input.source];
    put_operand(stack[input.position], input.is_list, input.index,
                input.read      ? view_of(bytes, input.geometry)
                : input.written ? over(bytes.storage, input.geometry)
                                : uninitialized(input.geometry));
  }
  const c10::IValue generator = recipe.generator_before ? stack[plan.generator] : c10::IValue();
  if (!run_cpu_substitute(plan, stack)) plan.op.callBoxed(stack);
  if (recipe.generator_before) recipe.generator_after = generator.toGenerator();

  std::vector<at::Tensor> returned;
  for (const c10::IValue& value : stack) {
    if (value.isTensor()) returned.push_back(value.toTensor());
    if (!value.isTensorList()) continue;
    for (const c10::IValue& item : value.toListRef()) returned.push_back(item.toTensor());
  }
  std::vector<Bytes> results;
  for (const Recipe::Output& output : recipe.outputs) {
    const at::Tensor& result = returned.at(output.index);
    if (recipe.default_dtype != c10::get_default_dtype_as_scalartype() && result.defined() &&
        result.dtype() != output.geometry.dtype) {
      throw MissingBytes(c10::str("the default dtype has changed since ", plan.name, " used it"));
    }
    results.push_back(store(result, output.geometry));
  }
  for (const Recipe::Input& input : recipe.inputs) {
    const at::Tensor& missing = sources[input.source].missing;
    if (input.written && missing.defined()) flags_under(missing, input.geometry).fill_(false);
  }
  for (size_t source = 0; source < sources.size(); ++source) {
    results.push_back(prepared[source] ? std::move(sources[source]) : Bytes{});
  }
  return results;
}

}  // namespace fake_tensor::dispatch
