#include "dispatch/core/components.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include "dispatch/compat/fields.h"
#include "dispatch/compat/redirect.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {
namespace {

using Coo = at::SparseTensorImpl;
using Compressed = at::SparseCsrTensorImpl;

// Our keys take a sparse tensor's operators to the mode, also after the mode has ended.
void mark_if_fake(c10::TensorImpl& sparse, std::initializer_list<const at::Tensor*> components) {
  if (std::ranges::any_of(components,
                          [](const at::Tensor* component) { return is_fake(*component); })) {
    compat::set_keys(sparse, sparse.key_set() | kOurKeys);
  } else if (sparse.key_set().has(kResumeKey)) {
    compat::set_keys(sparse, sparse.key_set() - kOurKeys);
  }
}

void set_coo_components(void (*original)(Coo*, const at::Tensor&, const at::Tensor&), Coo* self,
                        const at::Tensor& indices, const at::Tensor& values) {
  original(self, indices, values);
  mark_if_fake(*self, {&indices, &values});
}

void set_compressed_components(void (*original)(Compressed*, const at::Tensor&, const at::Tensor&,
                                                const at::Tensor&, c10::SymIntArrayRef),
                               Compressed* self, const at::Tensor& compressed,
                               const at::Tensor& plain, const at::Tensor& values,
                               c10::SymIntArrayRef sizes) {
  original(self, compressed, plain, values, sizes);
  mark_if_fake(*self, {&compressed, &plain, &values});
}

const BeforeMode kInstallParts([] {
  compat::redirect<&set_coo_components>(compat::kSetCooComponents);
  compat::redirect<&set_compressed_components>(compat::kSetCompressedComponents);
});

// The constructors allocate on the tensor's device, so it starts on the CPU.
template <typename Impl, typename... Arguments>
c10::intrusive_ptr<Impl> new_sparse(c10::Device device, c10::DispatchKey key,
                                    Arguments... arguments) {
  const Scope for_real(Scope::Kind::kSuspended, nullptr);
  const c10::impl::ExcludeDispatchKeyGuard no_python_modes(c10::DispatchKey::Python);
  auto impl = c10::make_intrusive<Impl>(c10::DispatchKeySet(key), arguments...);
  if (!device.is_cpu()) impl->_change_backend_component_keys(device);
  compat::set_device(*impl, device);
  return impl;
}

at::Tensor coo_like(const Coo& model, const Components& components) {
  auto coo =
      new_sparse<Coo>(components[1].device(), c10::DispatchKey::SparseCPU, components[1].dtype());
  coo->raw_resize_(model.sparse_dim(), model.dense_dim(), model.sizes());
  coo->set_indices_and_values_unsafe(components[0], components[1]);
  coo->set_coalesced(model.coalesced());
  return at::Tensor(std::move(coo));
}

at::Tensor compressed_like(const at::Tensor& model, const Components& components) {
  auto made = new_sparse<Compressed>(components[2].device(), c10::DispatchKey::SparseCsrCPU,
                                     c10::Device(c10::kCPU), model.layout(), components[2].dtype());
  made->set_member_tensors(components[0], components[1], components[2], model.sym_sizes());
  return at::Tensor(std::move(made));
}

const at::PerChannelAffineQuantizer* per_channel(const at::Tensor& quantized) {
  return dynamic_cast<at::PerChannelAffineQuantizer*>(
      at::get_qtensorimpl(quantized)->quantizer().get());
}

at::Tensor integers_of(const at::Tensor& quantized) {
  const caffe2::TypeMeta dtype =
      c10::scalarTypeToTypeMeta(c10::toUnderlying(quantized.scalar_type()));
  at::Tensor integers =
      is_fake(quantized)
          ? fake_over(quantized.storage(), dtype)
          : at::Tensor(c10::make_intrusive<c10::TensorImpl>(c10::Storage(quantized.storage()),
                                                            backend_of(quantized.device()), dtype));
  copy_geometry(quantized, integers);
  return integers;
}

}  // namespace

Components components_of(const at::Tensor& tensor) {
  if (!has_components(tensor)) return {tensor};
  if (tensor.is_sparse()) {
    const auto* coo = static_cast<Coo*>(tensor.unsafeGetTensorImpl());
    return {coo->indices(), coo->values()};
  }
  if (!tensor.is_quantized()) {
    const auto* compressed = static_cast<Compressed*>(tensor.unsafeGetTensorImpl());
    return {compressed->compressed_indices(), compressed->plain_indices(), compressed->values()};
  }
  if (tensor.scalar_type() == c10::kQUInt4x2 || tensor.scalar_type() == c10::kQUInt2x4) {
    raise(Failure::kUnsupportedOperator,
          c10::str(tensor.scalar_type(), " is not emulated. Use it under ", suspend_name(), "."));
  }
  const auto* channels = per_channel(tensor);
  if (channels == nullptr) return {integers_of(tensor)};
  return {channels->scales(), channels->zero_points(), integers_of(tensor)};
}

FakeStorage* fake_storage_in(const at::Tensor& tensor) {
  if (is_fake(tensor)) return fake_storage(tensor);
  if (!has_components(tensor) || !tensor.key_set().has(c10::DispatchKey::Fake)) return nullptr;
  FakeStorage* found = nullptr;
  for (const at::Tensor& component : components_of(tensor)) {
    if (is_fake(component)) found = fake_storage(component);
  }
  return found;
}

at::Tensor with_components(const at::Tensor& model, const Components& components) {
  if (!has_components(model)) return components[0];
  if (model.is_sparse())
    return coo_like(*static_cast<Coo*>(model.unsafeGetTensorImpl()), components);
  if (!model.is_quantized()) return compressed_like(model, components);
  const auto* channels = per_channel(model);
  return quantized_over(components.back(), channels == nullptr
                                               ? at::get_qtensorimpl(model)->quantizer()
                                               : at::make_per_channel_affine_quantizer(
                                                     components[0], components[1], channels->axis(),
                                                     model.scalar_type()));
}

at::Tensor quantized_over(const at::Tensor& integers, at::QuantizerPtr quantizer) {
  const c10::DispatchKeySet keys(integers.is_cuda() ? c10::DispatchKey::QuantizedCUDA
                                                    : c10::DispatchKey::QuantizedCPU);
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(quantizer->scalar_type());
  at::Tensor quantized(c10::make_intrusive<at::QTensorImpl>(
      c10::Storage(integers.storage()), is_fake(integers) ? keys | kOurKeys : keys, dtype,
      std::move(quantizer)));
  compat::set_device(*quantized.unsafeGetTensorImpl(), integers.device());
  copy_geometry(integers, quantized);
  return quantized;
}

}  // namespace fake_tensor::dispatch
