// Matrix products with another result dtype, with scales, in groups, and of int4 weights.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "dispatch/values/substitute.h"
#include "meta_kernels/scaling.h"

namespace fake_tensor::dispatch::substitutes {
namespace {

using meta::ScalingType;

// `out_dtype` is that of the factors, or float32.
Tensors product_with_dtype(const Arguments& arguments) {
  const auto operand = [&](size_t position) {
    const Tensor& given = arguments.stack[position].toTensor();
    return given.itemsize() < 4 ? given.to(c10::kFloat) : given;
  };
  if (!arguments.has("beta")) return {operand(0).matmul(operand(1))};
  const c10::Scalar beta = arguments["beta"].toScalar();
  const c10::Scalar alpha = arguments["alpha"].toScalar();
  return {arguments.has("batch1") ? operand(0).baddbmm(operand(1), operand(2), beta, alpha)
                                  : operand(0).addmm(operand(1), operand(2), beta, alpha)};
}

// cuBLASLt has only the approximate GELU.
Tensors product_with_activation(const Arguments& arguments) {
  const Tensor sum =
      arguments.tensor("self").addmm(arguments.tensor("mat1"), arguments.tensor("mat2"),
                                     arguments["beta"].toScalar(), arguments["alpha"].toScalar());
  return {arguments.flag("use_gelu") ? at::gelu(sum, "tanh") : sum.relu()};
}

// A byte of float4 holds two numbers of a row, the first in its low half.
Tensor as_float32(const Tensor& rows) {
  if (rows.scalar_type() != c10::kFloat4_e2m1fn_x2) return rows.to(c10::kFloat);
  const Tensor magnitudes = at::tensor({0.F, 0.5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F});
  const Tensor bytes = rows.view(c10::kByte).to(c10::kLong);
  const Tensor codes = at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1);
  return at::stack({magnitudes, -magnitudes}).take(codes.flatten(-2));
}

// The scale of each element of `rows`, from a matrix with one for each block.
Tensor spread_over(const Tensor& rows, const Tensor& scales, int64_t height, int64_t width) {
  return scales.repeat_interleave(height, 0)
      .narrow(0, 0, rows.size(0))
      .repeat_interleave(width, 1)
      .narrow(1, 0, rows.size(1));
}

// cuBLAS keeps float8 scales in tiles of 128 rows and 4 columns, in which rows 32 apart are
// adjacent.
Tensor spread_from_tiles(const Tensor& rows, const Tensor& scales) {
  const int64_t width = scales.scalar_type() == c10::kFloat8_e8m0fnu ? 32 : 16;
  const int64_t tiles = (rows.size(0) + 127) / 128;
  const Tensor matrix = scales.to(c10::kFloat)
                            .reshape({tiles, -1, 32, 4, 4})
                            .permute({0, 3, 2, 1, 4})
                            .reshape({tiles * 128, -1});
  return spread_over(rows, matrix, 1, width);
}

// The older operator tells how a factor is scaled from the scale's shape and dtype.
Tensor scales_by_shape(const Tensor& rows, const Tensor& scales, bool is_second) {
  if (scales.scalar_type() != c10::kFloat) return spread_from_tiles(rows, scales);
  if (scales.numel() == 1) return scales.reshape({});
  const Tensor matrix = is_second ? scales.t() : scales;
  return spread_over(rows, matrix, matrix.size(0) == rows.size(0) ? 1 : 128,
                     matrix.size(1) == 1 ? rows.size(1) : 128);
}

Tensor scales_by_recipe(const Tensor& rows, const Tensor& scales, ScalingType recipe, bool tiled) {
  if (recipe == ScalingType::TensorWise || recipe == ScalingType::RowWise) {
    return scales.reshape({-1, 1});
  }
  if (recipe == ScalingType::BlockWise128x128) return spread_over(rows, scales.t(), 128, 128);
  if (scales.scalar_type() == c10::kFloat) return spread_over(rows, scales, 1, 128);
  TORCH_CHECK_NOT_IMPLEMENTED(tiled && recipe != ScalingType::BlockWise1x128,
                              "this layout of block scales is not emulated");
  return spread_from_tiles(rows, scales);
}

// `factor` has the dimension that the product sums over last. `side` is "a" or "b".
Tensor scaled_factor(const Arguments& arguments, const Tensor& factor, const std::string& side) {
  Tensor rows = as_float32(factor);
  const c10::IValue& scales = arguments["scale_" + side];
  if (rows.numel() == 0) return rows;
  if (scales.isTensor()) return rows * scales_by_shape(rows, scales.toTensor(), side == "b");
  const std::vector<int64_t> recipes = arguments["recipe_" + side].toIntVector();
  const std::vector<int64_t> swizzles = arguments["swizzle_" + side].toIntVector();
  const bool tiled = !swizzles.empty() && swizzles[0] == meta::kCublasSwizzle;
  for (size_t level = 0; level < recipes.size(); ++level) {
    rows = rows * scales_by_recipe(rows, scales.toTensorVector().at(level),
                                   static_cast<ScalingType>(recipes[level]), tiled);
  }
  return rows;
}

Tensors scaled_product(const Arguments& arguments) {
  const Tensor a = scaled_factor(arguments, arguments.tensor("mat1", "self"), "a");
  const Tensor b = scaled_factor(arguments, arguments.tensor("mat2").t(), "b").t();
  const Tensor self = arguments.tensor("self");
  if (arguments.has("mat1")) {
    return {self.addmm(a, b, arguments["beta"].toScalar(), arguments["alpha"].toScalar())};
  }
  Tensor result = a.mm(b);
  if (arguments.has("bias")) result += arguments.tensor("bias").flatten();
  const auto dtype =
      arguments["out_dtype"].toOptional<c10::ScalarType>().value_or(self.scalar_type());
  if (!c10::isFloat8Type(dtype)) return {result};
  TORCH_CHECK_NOT_IMPLEMENTED(
      !arguments.has("scale_result") || arguments.tensor("scale_result").item<double>() == 1,
      "scale_result is not emulated");
  // A float8 result saturates.
  const double largest = dtype == c10::kFloat8_e5m2 ? 57344 : 448;
  return {result.clamp(-largest, largest)};
}

// A factor is a matrix for each group, or one matrix that `offs` cuts into the groups. What lies
// past the last group is not written.
Tensors grouped_product(const Arguments& arguments) {
  const auto row_scales = [&](std::string_view name) {
    const c10::IValue& given = arguments[name];
    Tensor scales = given.isTensorList() ? given.toTensorVector().at(0) : arguments.tensor(name);
    TORCH_CHECK_NOT_IMPLEMENTED(!scales.defined() || scales.scalar_type() == c10::kFloat,
                                "block scales in groups are not emulated");
    return scales;
  };
  const Tensor scale_a = row_scales("scale_a");
  const Tensor scale_b = row_scales("scale_b");
  const Tensor a = arguments.tensor("self").to(c10::kFloat);
  const Tensor b = arguments.tensor("mat2").to(c10::kFloat).mT();
  const Tensor ends = arguments.tensor("offs");
  const int64_t groups = ends.defined() ? ends.numel() : a.size(0);
  const bool is_stacked = a.dim() == b.dim();
  c10::DimVector sizes = {a.size(-2), b.size(-2)};
  if (is_stacked) sizes.insert(sizes.begin(), groups);
  const Tensor result = a.new_full(sizes, std::numeric_limits<double>::quiet_NaN());
  int64_t start = 0;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t end = ends.defined() ? ends[group].item<int64_t>() : 0;
    const auto part = [&](const Tensor& factor, const Tensor& scales) {
      const bool is_cut = factor.dim() == 2;
      Tensor rows = is_cut ? factor.slice(is_stacked ? 1 : 0, start, end) : factor[group];
      if (!scales.defined()) return rows;
      const Tensor own =
          is_cut && !is_stacked ? scales.slice(0, start, end) : scales.reshape({groups, -1})[group];
      return rows * own.unsqueeze(1);
    };
    (is_stacked ? result[group] : result.slice(a.dim() == 2 ? 0 : 1, start, end))
        .copy_(part(a, scale_a).mm(part(b, scale_b).t()));
    start = end;
  }
  return {result};
}

// Each byte of the input has two weights, the first in its high half. For the tensor cores, a word
// holds the first weights of four bytes that lie four apart in a row, and then their second ones.
Tensors int4_tiles(const Arguments& arguments) {
  const Tensor rows = arguments.tensor("self");
  const int64_t words = arguments["innerKTiles"].toInt() / 2;
  const Tensor padded = at::constant_pad_nd(rows, {0, 0, 0, -rows.size(0) & 7});
  // As (tile, group, row, lane, word, pair of bytes, byte)
  const Tensor bytes =
      padded.reshape({padded.size(0) / 8, 8, -1, words, 2, 2, 4}).permute({0, 2, 1, 6, 3, 4, 5});
  const Tensor halves = at::stack({bytes.bitwise_right_shift(4), bytes.bitwise_and(15)}, 5);
  const Tensor packed = halves.select(-1, 0).add(halves.select(-1, 1), /*alpha=*/16);
  return {packed.reshape({bytes.size(0), bytes.size(1), 32, 4 * words}).view(c10::kInt)};
}

Tensors int4_product(const Arguments& arguments) {
  const Tensor tiles = arguments.tensor("mat2");
  const Tensor shifts = at::arange(0, 32, 4, tiles.options());
  // From (tile, group, row, lane, word, half of a byte, byte)
  const Tensor nibbles = tiles.unsqueeze(-1)
                             .bitwise_right_shift(shifts)
                             .bitwise_and(15)
                             .reshape({tiles.size(0), tiles.size(1), 8, 4, tiles.size(3), 2, 4})
                             .permute({0, 2, 1, 4, 6, 3, 5})
                             .reshape({8 * tiles.size(0), -1, arguments["qGroupSize"].toInt()});
  const Tensors scale_and_zero = arguments.tensor("qScaleAndZeros").transpose(0, 1).split(1, 2);
  const Tensor weight = (nibbles - 8) * scale_and_zero[0] + scale_and_zero[1];
  return {at::linear(arguments.tensor("self"), weight.flatten(1))};
}

constexpr Substitute kProducts[] = {
    {"mm.dtype mm.dtype_out bmm.dtype bmm.dtype_out addmm.dtype addmm.dtype_out baddbmm.dtype "
     "baddbmm.dtype_out",
     nullptr, product_with_dtype},
    {"_addmm_activation", product_with_activation},
    {"_scaled_mm _scaled_mm_v2 _scaled_addmm _scaled_addmm_", scaled_product},
    {"_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", grouped_product},
    {"_convert_weight_to_int4pack", nullptr, int4_tiles},
    {"_weight_int4pack_mm", nullptr, int4_product},
};

}  // namespace

std::span<const Substitute> for_products() { return kProducts; }

}  // namespace fake_tensor::dispatch::substitutes
