// Quantized operators, in terms of dense ones on their integers.
#include <ATen/ops/empty.h>
#include <ATen/quantized/Quantizer.h>

#include "dispatch/sparse/rules.h"
#include "dispatch/sparse/run.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using enum ComponentRule::Use;

c10::ScalarType quantized_dtype(const Call& call) {
  const c10::IValue& given = call.argument("dtype");
  const c10::ScalarType dtype = given.isInt()
                                    ? given.toScalarType()
                                    : c10::toQIntType(call.arguments[0].toTensor().scalar_type());
  TORCH_CHECK(c10::isQIntType(dtype), call.plan.name, ": expected a quantized dtype, but got ",
              dtype);
  return dtype;
}

c10::Scalar number_in(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().item() : value.toScalar();
}

at::QuantizerPtr quantizer_asked(const Call& call) {
  const auto either = [&](const std::string& name) -> const c10::IValue& {
    return call.argument(call.argument(name).isNone() ? name + "s" : name);
  };
  if (call.argument("axis").isNone()) {
    return at::make_per_tensor_affine_quantizer(number_in(either("scale")).toDouble(),
                                                number_in(either("zero_point")).toLong(),
                                                quantized_dtype(call));
  }
  return at::make_per_channel_affine_quantizer(
      either("scale").toTensor().to(call.device), either("zero_point").toTensor().to(call.device),
      call.argument("axis").toInt(), quantized_dtype(call));
}

Tensor empty_quantized(const Call& call) {
  const auto options =
      at::TensorOptions(call.device).dtype(c10::toUnderlying(quantized_dtype(call)));
  return quantized_over(at::empty(call.argument("size").toDimVector(), options,
                                  call.argument("memory_format").toOptional<c10::MemoryFormat>()),
                        quantizer_asked(call));
}

Tensor from_integers(const Call& call) {
  return quantized_over(call.arguments[0].toTensor().clone(), quantizer_asked(call));
}

// The values are unknown here, and the cast passes on why.
Tensor quantize_unknown(const Call& call) {
  if (!call.arguments[0].isTensor() || call.argument("reduce_range").isBool()) return {};
  const Tensor& self = call.arguments[0].toTensor();
  TORCH_CHECK(self.scalar_type() == c10::kFloat, "Quantize only works on Float Tensor, got ",
              self.scalar_type());
  const c10::IValue& axis = call.argument("axis");
  if (!axis.isNone()) {
    TORCH_CHECK(axis.toInt() >= 0 && axis.toInt() < self.dim() &&
                    call.argument("scales").toTensor().numel() == self.size(axis.toInt()),
                call.plan.name, ": expected one scale for each channel along axis ", axis.toInt(),
                " of ", self.sizes());
  }
  const Tensor integers =
      self.to(c10::toUnderlying(quantized_dtype(call)), false, true, self.suggest_memory_format());
  Unknown why;
  if (!fake_storage(integers)->is_unknown(why))
    fake_storage(integers)->set_contents(
        {nullptr, 0, {&call.plan, nullptr, Unknown::Reason::kOpaque}});
  return quantized_over(integers, quantizer_asked(call));
}

Tensor dequantize(const Call& call) {
  if (!call.arguments[0].isTensor() || !call.arguments[0].toTensor().is_quantized()) return {};
  const Tensor& self = call.arguments[0].toTensor();
  const Components components = components_of(self);
  const Tensor values =
      components.back().to(c10::kFloat, false, true, self.suggest_memory_format());
  if (components.size() == 1) return values.sub_(self.q_zero_point()).mul_(self.q_scale());
  c10::DimVector along_axis(self.dim(), 1);
  along_axis.at(self.q_per_channel_axis()) = -1;
  return values.sub_(components[1].view(along_axis)).mul_(components[0].view(along_axis));
}

Tensor int_repr(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  return self.is_quantized() ? components_of(self).back().clone(self.suggest_memory_format())
                             : Tensor();
}

Tensor clone_quantized(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  Components components = components_of(self);
  components.back() =
      components.back().clone(call.argument("memory_format").toOptional<c10::MemoryFormat>());
  return with_components(self, components);
}

Tensor copy_quantized(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  const Tensor& source = call.arguments[1].toTensor();
  TORCH_CHECK(self.is_quantized(),
              "Copying from quantized Tensor to non-quantized Tensor is not allowed, please use "
              "dequantize to get a float Tensor from a quantized Tensor");
  if (!source.is_quantized() || !call.plan.writes)
    refuse_components(call, "its source is not quantized");
  TORCH_CHECK(self.dtype() == source.dtype() && self.qscheme() == source.qscheme(),
              "Quantized Copy only works with same qscheme and dtype");
  Components components = components_of(source);
  for (Tensor& component : components)
    component = &component == &components.back() ? components_of(self).back().copy_(component)
                                                 : component.to(self.device());
  return take_components(self, with_components(source, components));
}

// As torch.load and deepcopy do.
Tensor set_quantized(const Call& call) {
  const Tensor& self = call.arguments[0].toTensor();
  Components components = components_of(self);
  torch::jit::Stack stack = call.arguments.vec();
  stack[0] = components.back();
  call.plan.op.callBoxed(stack);
  return take_components(self, with_components(self, components));
}

constexpr ComponentRule kQuantizedRules[] = {
    {"as_strided _reshape_alias view squeeze unsqueeze unfold q_scale q_zero_point qscheme "
     "q_per_channel_scales q_per_channel_zero_points q_per_channel_axis",
     nullptr},
    {"_empty_affine_quantized _empty_per_channel_affine_quantized", empty_quantized},
    {"_make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor", from_integers},
    {"quantize_per_tensor quantize_per_channel", quantize_unknown, kUnlessKnown},
    {"dequantize", dequantize, kUnlessCheap},
    {"int_repr", int_repr},
    {"clone", clone_quantized},
    {"_to_copy", move_components},
    {"copy", copy_quantized},
    {"set", set_quantized},
};

}  // namespace

std::span<const ComponentRule> quantized_rules() { return kQuantizedRules; }

}  // namespace fake_tensor::dispatch
