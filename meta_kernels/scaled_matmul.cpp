// Products of float8 and float4 matrices with scales, and products of groups of matrices.
#include "dispatch/compat/version.h"
#include "meta_kernels/rule.h"
#include "meta_kernels/scaling.h"

namespace fake_tensor::meta {
namespace {

constexpr ScalarType kFloat4 = c10::kFloat4_e2m1fn_x2;
constexpr int64_t kAlignment = 16;  // bytes

bool has_dense_rows(const Tensor& matrix) { return matrix.sym_stride(-1) == 1; }
bool is_column_major(const Tensor& matrix) { return matrix.sym_stride(-2) == 1; }

void check_factors(const Call& call, const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2, call.name(), ": both factors must be a matrix");
  TORCH_CHECK(a.sym_size(1) == b.sym_size(0), "mat1 and mat2 shapes cannot be multiplied (",
              a.sym_size(0), "x", a.sym_size(1), " and ", b.sym_size(0), "x", b.sym_size(1), ")");
  for (const ScalarType dtype : {a.scalar_type(), b.scalar_type()}) {
    TORCH_CHECK((kFloat8s | kFloat4).contains(dtype), call.name(),
                ": Expected a Float8 or Float4_x2 matrix, got ", dtype);
  }
  TORCH_CHECK(!call.has("bias") || call.tensor("bias").sym_numel() == b.sym_size(1), call.name(),
              ": Bias must be size ", b.sym_size(1), " but got ", call.tensor("bias").sym_numel());
}

void check_cublas_bias(const Call& call, ScalarType result) {
  if (!call.has("bias")) return;
  const ScalarType bias = call.tensor("bias").scalar_type();
  TORCH_CHECK(result != c10::kFloat, "Bias is not supported when out_dtype is set to Float32");
  TORCH_CHECK(kHalves.contains(bias), "Bias must be BFloat16 or Half, but got ", bias);
  TORCH_CHECK(!kHalves.contains(result) || bias == result, "Bias must be ", result, " to compute ",
              result, " output, but got ", bias);
}

void check_cublas_limits(const Call& call, const Tensor& a, const Tensor& b) {
  TORCH_CHECK(call.capability() >= 89,
              "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 "
              "or 8.9, and the emulated GPU has ",
              call.capability() / 10, ".", call.capability() % 10);
  TORCH_CHECK(a.sym_size(1) % kAlignment == 0,
              "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: ",
              a.sym_sizes());
  TORCH_CHECK(b.sym_size(1) % kAlignment == 0, "mat2 shape ", b.sym_sizes(),
              " must be divisible by 16");
  TORCH_CHECK(a.scalar_type() != c10::kFloat8_e5m2 || b.scalar_type() != c10::kFloat8_e5m2,
              "Multiplication of two Float8_e5m2 matrices is not supported");
  TORCH_CHECK(
      (has_dense_rows(a) && is_column_major(b)) || is_empty(a) || is_empty(b),
      "Only multiplication of row-major and column-major matrices is supported by cuBLASLt");
  check_cublas_bias(call, call.dtype("out_dtype").value_or(call.self().scalar_type()));
}

void check_recipe_supported(const Call& call, ScalingType recipe, ScalarType scale) {
  const bool large_blocks =
      recipe == ScalingType::BlockWise1x128 || recipe == ScalingType::BlockWise128x128;
  TORCH_CHECK_NOT_IMPLEMENTED(
      !large_blocks || scale != c10::kFloat || call.capability() / 10 == 9,
      "DeepSeek style (1x128, 128x128) scaling only supported in CUDA for SM90");
  TORCH_CHECK_NOT_IMPLEMENTED(scale == c10::kFloat || call.capability() >= 100, call.name(),
                              ": float8 block scales need compute capability 10.0 or higher");
}

// The older operator tells how a factor is scaled from the scale's shape and dtype. `outer` is the
// dimension of the factor that the product keeps.
std::optional<ScalingType> recipe_of(const Tensor& factor, const Tensor& scale, int64_t outer) {
  const SymInt rows = factor.sym_size(outer);
  const SymInt inner = factor.sym_size(1 - outer) * (factor.scalar_type() == kFloat4 ? 2 : 1);
  if (scale.scalar_type() != c10::kFloat) {
    const bool exponents = scale.scalar_type() == c10::kFloat8_e8m0fnu;
    const SymInt count = round_up(rows, 128) * round_up(ceil_div(inner, exponents ? 32 : 16), 4);
    if (scale.sym_numel() != count || !scale.is_contiguous()) return std::nullopt;
    if (exponents) return ScalingType::BlockWise1x32;
    if (scale.scalar_type() == c10::kFloat8_e4m3fn) return ScalingType::BlockWise1x16;
    return std::nullopt;
  }
  if (scale.sym_numel() == 1) return ScalingType::TensorWise;
  if (scale.dim() != 2) return std::nullopt;
  const SymInt across = scale.sym_size(outer);
  const SymInt along = scale.sym_size(1 - outer);
  if (across == rows && along == 1 && scale.is_contiguous()) return ScalingType::RowWise;
  if (along != ceil_div(inner, 128)) return std::nullopt;
  if (across == rows) return ScalingType::BlockWise1x128;
  if (across == ceil_div(rows, 128)) return ScalingType::BlockWise128x128;
  return std::nullopt;
}

void check_scales(const Call& call) {
  const Tensor& scale_a = call.tensor("scale_a");
  const Tensor& scale_b = call.tensor("scale_b");
  const auto a = recipe_of(call.self(), scale_a, 0);
  const auto b = recipe_of(call.tensor("mat2"), scale_b, 1);
  const auto fits_other = [](auto own, auto other, const SymInt& rows) {
    // A factor of one block of rows has a single scale, which reads as the scale of the tensor.
    return own != ScalingType::TensorWise || other == ScalingType::TensorWise ||
           rows <= (other == ScalingType::RowWise ? 1 : 128);
  };
  const bool valid = a && b && scale_a.scalar_type() == scale_b.scalar_type() &&
                     fits_other(a, b, call.self().sym_size(0)) &&
                     fits_other(b, a, call.tensor("mat2").sym_size(1));
  TORCH_CHECK(valid, call.name(), ": Invalid scaling configuration: got scales of size ",
              scale_a.sym_sizes(), " and ", scale_b.sym_sizes(), ", of dtype ",
              scale_a.scalar_type(), " and ", scale_b.scalar_type());
  if (!call.on_cuda()) return;
  check_recipe_supported(call, *a, scale_a.scalar_type());
  check_recipe_supported(call, *b, scale_b.scalar_type());
}

Results scaled_mm(const Call& call) {
  const Tensor& a = call.self();
  const Tensor& b = call.tensor("mat2");
  check_factors(call, a, b);
  if (call.on_cuda()) check_cublas_limits(call, a, b);
  check_scales(call);
  return dense({a.sym_size(0), b.sym_size(1)}, call.dtype("out_dtype").value_or(a.scalar_type()));
}

// The newer operators name their recipes.
Results scaled_mm_with_recipes(const Call& call) {
  if (call.has("mat1")) check_backend(call, c10::kCUDA);
  const Tensor& a = call.has("mat1") ? call.tensor("mat1") : call.self();
  check_factors(call, a, call.tensor("mat2"));
  const auto result = [&]() -> Results {
    if (compat::kChecksScalingRecipes) return Results::from_libtorch();
    return dense({a.sym_size(0), call.tensor("mat2").sym_size(1)},
                 call.dtype("out_dtype").value_or(a.scalar_type()));
  };
  if (!call.on_cuda()) return result();
  check_cublas_limits(call, a, call.tensor("mat2"));
  const c10::DimVector recipes = call.integers("recipe_a");
  const std::vector<Tensor> scales = call.tensors("scale_a");
  for (size_t level = 0; level < std::min(recipes.size(), scales.size()); ++level) {
    check_recipe_supported(call, static_cast<ScalingType>(recipes[level]),
                           scales[level].scalar_type());
  }
  return result();
}

void check_group_layout(const Call& call, const Tensor& factor) {
  TORCH_CHECK(factor.dim() == 2 || factor.dim() == 3, call.name(),
              ": each factor has to be 2 or 3d, but got size ", factor.sym_sizes());
  const bool columns =
      is_column_major(factor) && factor.sym_stride(-1) >= factor.sym_size(-2).max(1);
  const bool rows = has_dense_rows(factor) && factor.sym_stride(-2) >= factor.sym_size(-1).max(1);
  TORCH_CHECK(columns || rows, call.name(), ": Invalid strides/sizes, got ", factor.sym_strides(),
              " for strides and ", factor.sym_sizes(), " for sizes");
  TORCH_CHECK(factor.sym_stride(columns ? -1 : -2) * factor.element_size() % kAlignment == 0,
              call.name(), ": strides should be multiple of 16 bytes, but got ",
              factor.sym_strides());
}

// A factor is either a matrix for each group, or one matrix that `offs` cuts into the groups.
Shape grouped_sizes(const Call& call) {
  const ShapeRef a = call.self().sym_sizes();
  const ShapeRef b = call.tensor("mat2").sym_sizes();
  const Tensor& offsets = call.tensor("offs");
  TORCH_CHECK(offsets.defined() == (a.size() == 2 || b.size() == 2), call.name(),
              ": Have to provide offsets if there is a 2d matrix, or no offset if both are 3d");
  TORCH_CHECK(!offsets.defined() || (offsets.dim() == 1 && offsets.scalar_type() == c10::kInt),
              call.name(), ": Offsets have to be int32 and 1D");
  const SymInt groups = offsets.defined() ? offsets.sym_size(0) : a[0];
  const Shape matrix = {a[a.size() - 2], b.back()};
  if (a.size() == 2 && b.size() == 2) return joined({groups}, matrix);
  TORCH_CHECK(a.back() == b[b.size() - 2], call.name(),
              ": contraction dimension of mat_a and mat_b must match, but got ", a, " and ", b);
  TORCH_CHECK(groups == (b.size() == 3 ? b[0] : a[0]), call.name(),
              ": matrix batch sizes have to match");
  return offsets.defined() ? matrix : joined({groups}, matrix);
}

// Each row of the result starts at an aligned address.
Spec grouped_product(const Call& call, ScalarType dtype) {
  check_group_layout(call, call.self());
  check_group_layout(call, call.tensor("mat2"));
  TORCH_CHECK(!call.has("bias"), call.name(), ": Bias not supported yet");
  const int64_t multiple = kAlignment / static_cast<int64_t>(c10::elementSize(dtype));
  return with_padded_rows(grouped_sizes(call), dtype, multiple);
}

Results grouped_mm(const Call& call) {
  const ScalarType dtype = call.self().scalar_type();
  check_dtype(call, dtype, kHalves | c10::kFloat);
  check_same_dtype(call, "self", {"mat2"});
  TORCH_CHECK(call.dtype("out_dtype").value_or(dtype) == dtype,
              "Grouped gemm output dtype must match `mat_a` dtype");
  return grouped_product(call, dtype);
}

void check_scaled_groups_supported(const Call& call) {
  check_backend(call, c10::kCUDA);
  TORCH_CHECK(call.capability() / 10 == 9 || call.capability() / 10 == 10,
              "torch._scaled_grouped_mm is only supported on CUDA devices with compute capability "
              "= [9.0, 10.0]");
}

Results scaled_grouped_mm_with_recipes(const Call& call) {
  check_scaled_groups_supported(call);
  if (compat::kChecksScalingRecipes) return Results::from_libtorch();
  return grouped_product(call, c10::kBFloat16);
}

// A float scale for each row of the first factor, or each column of the second, in each group.
void check_group_scale(const Call& call, const char* name, const Tensor& factor, int64_t outer) {
  const bool both_cut = call.self().dim() == 2 && call.tensor("mat2").dim() == 2;
  const SymInt count = factor.sym_size(outer) * (both_cut ? call.tensor("offs").sym_size(0) : 1);
  check_sizes(call, name, factor.dim() == 3 ? Shape{factor.sym_size(0), count} : Shape{count});
}

Results scaled_grouped_mm(const Call& call) {
  check_scaled_groups_supported(call);
  const Tensor& a = call.self();
  const Tensor& b = call.tensor("mat2");
  check_dtype(call, a.scalar_type(), Dtypes(c10::kFloat8_e4m3fn));
  check_same_dtype(call, "self", {"mat2"});
  TORCH_CHECK(call.dtype("out_dtype").value_or(c10::kBFloat16) == c10::kBFloat16, call.name(),
              ": Only bf16 high precision output types are supported for grouped gemm");
  Spec result = grouped_product(call, c10::kBFloat16);
  TORCH_CHECK(has_dense_rows(a) && is_column_major(b), call.name(),
              ": Expected mat1 to not be transposed, and mat2 to be transposed");
  const ScalarType scale = call.tensor("scale_a").scalar_type();
  check_dtype(call, scale, Dtypes(c10::kFloat) | c10::kFloat8_e8m0fnu);
  check_same_dtype(call, "scale_a", {"scale_b"});
  check_recipe_supported(call, ScalingType::RowWise, scale);
  if (scale == c10::kFloat) {
    check_group_scale(call, "scale_a", a, -2);
    check_group_scale(call, "scale_b", b, -1);
  }
  return result;
}

void lt_scratch(const Call& /*call*/, Scratch& scratch) { scratch.blas_lt_workspace(); }

// Hopper and Blackwell have one kernel for bfloat16. Otherwise the host reads where the groups
// end, and multiplies each.
void grouped_scratch(const Call& call, Scratch& scratch) {
  const Tensor& ends = call.tensor("offs");
  const int64_t groups = ends.defined() ? ends.numel() : call.self().size(0);
  const int major = call.capability() / 10;
  if ((major == 9 || major == 10) && call.self().scalar_type() == c10::kBFloat16) {
    scratch.bytes({60 * align_up(groups, 2), 512 * int64_t{call.target().multiprocessors}});
    return;
  }
  if (ends.defined()) scratch.wait(4 * groups);
  scratch.repeat(ends.defined() ? groups : 1, [&] { scratch.blas_workspace(); });
}

const RulesOf<Work::kMatmul> kScaledMatmulRules = {
    {"_scaled_mm", scaled_mm, lt_scratch},
    {"_scaled_mm_v2 _scaled_addmm", scaled_mm_with_recipes, lt_scratch},
    {"_grouped_mm", grouped_mm, grouped_scratch},
    {"_scaled_grouped_mm", scaled_grouped_mm},
    {"_scaled_grouped_mm_v2", scaled_grouped_mm_with_recipes},
};

}  // namespace
}  // namespace fake_tensor::meta
