#include "meta_kernels/exclusions.h"

#include "meta_kernels/names.h"

namespace fake_tensor::meta {
namespace {

constexpr Exclusion kExclusions[] = {
    {"semi-structured sparsity is not emulated", "*semi_structured* _cslt_*"},
    {kOnParts,
     "*sparse* _spdiags _spsolve sspaddmm hspmm native_norm _coalesce* _dimI _dimV _nnz _indices "
     "_values _to_dense quantize_per_* quantized_* _make_per_* dequantize *_quantized int_repr q_* "
     "qscheme"},
    {kNested, "_nested_* to_padded_tensor linear_backward matmul_backward"},
    {"MKL-DNN tensors are not emulated", "*mkldnn*"},
    {"it belongs to a device other than cpu and cuda",
     "*mps* max_pool2d_backward _copy_from* "
     "_weight_int4pack_mm_with_scales_and_zeros"},
    {"ROCm is not emulated", "*miopen*"},
    {"its kernel is written in Python, for a real GPU", "_triton_* _quantize_tensor*"},
    {"only cuDNN knows the size of its result", "_cudnn_init_dropout_state"},
    {"it belongs to distributed autograd", "get_gradients"},
    {"it maps a file into memory", "from_file"},
    {"it exists only for PyTorch's own tests", "_test_* _foobar"},
};

}  // namespace

std::span<const Exclusion> exclusions() { return kExclusions; }

bool matches_exclusion(std::string_view pattern, std::string_view name) {
  const bool any_start = pattern.starts_with('*');
  const bool any_end = pattern.ends_with('*');
  if (any_start) pattern.remove_prefix(1);
  if (any_end) pattern.remove_suffix(1);
  if (any_start && any_end) return name.find(pattern) != std::string_view::npos;
  if (any_start) return name.ends_with(pattern);
  return any_end ? name.starts_with(pattern) : name == pattern;
}

std::string_view exclusion_reason(std::string_view name) {
  for (const auto& [reason, names] : kExclusions) {
    for (const std::string_view pattern : names_in(names)) {
      if (matches_exclusion(pattern, name)) return reason;
    }
  }
  return {};
}

}  // namespace fake_tensor::meta
