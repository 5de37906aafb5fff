// Turns what a shape rule returned into the operator's outputs.
#include "dispatch/engine/steps.h"

namespace fake_tensor::dispatch {
namespace {

at::Tensor make(const meta::Spec& spec, const Call& call) {
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(spec.dtype);
  const c10::Device device = spec.device.value_or(call.device);
  const auto laid_out = [&](auto sizes, auto strides) {
    at::Tensor tensor = fake_over(
        new_fake_storage(bytes_for(sizes, strides, dtype.itemsize(), 0), device, call.mode), dtype);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
    return tensor;
  };
  // The overloads for plain integers are quicker.
  const auto sizes = c10::asIntArrayRefSlowOpt(spec.sizes);
  const auto strides = c10::asIntArrayRefSlowOpt(spec.strides);
  return sizes && strides ? laid_out(*sizes, *strides)
                          : laid_out(meta::ShapeRef(spec.sizes), meta::ShapeRef(spec.strides));
}

void resize(const at::Tensor& out, const meta::Spec& spec, const Plan& plan) {
  if (out.sym_numel() != 0) {
    TORCH_WARN("An output with one or more elements was resized since it had shape ",
               out.sym_sizes(), ", and ", plan.name, " gives ", meta::ShapeRef(spec.sizes),
               ". PyTorch has deprecated this: pass an empty tensor.");
  }
  c10::SymInt bytes = bytes_for(spec.sizes, spec.strides, out.itemsize(), out.sym_storage_offset());
  if (bytes > out.storage().sym_nbytes()) out.storage().set_nbytes(std::move(bytes));
  out.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides,
                                                   out.sym_storage_offset());
}

void fit(const at::Tensor& supplied, const meta::Spec& spec, bool in_place, const Plan& plan) {
  const c10::ScalarType dtype = supplied.scalar_type();
  TORCH_CHECK(dtype == spec.dtype || spec.casts, plan.signature.name,
              ": Expected out tensor to have dtype ", spec.dtype, ", but got ", dtype, " instead");
  TORCH_CHECK(c10::canCast(spec.dtype, dtype), "result type ", spec.dtype,
              " can't be cast to the desired output type ", dtype);
  if (supplied.sym_sizes() == meta::ShapeRef(spec.sizes)) return;
  TORCH_CHECK(!in_place, "output with shape ", supplied.sym_sizes(),
              " doesn't match the broadcast shape ", meta::ShapeRef(spec.sizes));
  resize(supplied, spec, plan);
}

// An `out=` tensor that is also an input cannot be resized either.
bool is_also_read(const at::Tensor& out, const Call& call) {
  return call.plan.pointwise &&
         std::any_of(call.operands.begin(), call.operands.end(), [&](const Operand& operand) {
           return !operand.written && operand.tensor->is_same(out);
         });
}

void fit_argument(int position, const meta::Result& result, const Call& call) {
  const c10::IValue& argument = call.arguments[position];
  const bool in_place = call.plan.signature.in_place;
  if (const auto* spec = std::get_if<meta::Spec>(&result)) {
    const at::Tensor& tensor = argument.toTensor();
    fit(tensor, *spec, in_place || is_also_read(tensor, call), call.plan);
  } else if (const auto* specs = std::get_if<meta::SpecList>(&result)) {
    const auto tensors = argument.toListRef();
    TORCH_CHECK(tensors.size() == specs->size(), call.plan.signature.name, ": expected ",
                specs->size(), " output tensors, but got ", tensors.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      const auto* item = std::get_if<meta::Spec>(&(*specs)[index]);
      if (item != nullptr) fit(tensors[index].toTensor(), *item, in_place, call.plan);
    }
  }
}

c10::IValue build(const meta::Result& result, const Call& call) {
  if (const auto* spec = std::get_if<meta::Spec>(&result)) return make(*spec, call);
  if (const auto* scalar = std::get_if<c10::Scalar>(&result)) return *scalar;
  if (const auto* tensor = std::get_if<meta::Tensor>(&result)) return at::Tensor(*tensor);
  if (const auto* specs = std::get_if<meta::SpecList>(&result)) {
    c10::List<at::Tensor> list;
    for (const auto& item : *specs) {
      const auto* spec = std::get_if<meta::Spec>(&item);
      list.push_back(spec != nullptr ? make(*spec, call) : at::Tensor());
    }
    return list;
  }
  return at::Tensor();
}

// Operators that write lists return nothing, and their specs describe those lists.
void fit_unreturned(const meta::Results& results, const Call& call) {
  const meta::Signature& signature = call.plan.signature;
  if (signature.in_place && !results.empty()) fit_argument(0, results[0], call);
  for (size_t index = 0; index < std::min(results.size(), signature.outs.size()); ++index) {
    fit_argument(static_cast<int>(signature.outs[index]), results[index], call);
  }
}

}  // namespace

void apply_specs(const meta::Results& results, const Call& call, Outputs& outputs) {
  const std::vector<int>& returned = call.plan.returned_arguments;
  if (returned.empty()) return fit_unreturned(results, call);
  for (size_t index = 0; index < returned.size(); ++index) {
    if (returned[index] == Plan::kAbsent) {
      TORCH_INTERNAL_ASSERT(index < results.size(), "the rule for ", call.plan.name,
                            " gave too few results");
      outputs.push_back(build(results[index], call));
    } else {
      if (index < results.size()) fit_argument(returned[index], results[index], call);
      outputs.push_back(call.arguments[returned[index]]);
    }
  }
}

}  // namespace fake_tensor::dispatch
