// Matrix products of 8-bit integers, and of activations with weights packed in 8 or 4 bits.
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kActivations = kHalves | c10::kFloat;

// The sizes of an argument that must have the given rank and one of the given dtypes.
ShapeRef operand(const Call& call, const char* name, int64_t rank, Support dtypes) {
  const Tensor& tensor = check_rank(call, name, rank);
  TORCH_CHECK(dtypes.on(call).contains(tensor.scalar_type()), call.name(), ": ", name,
              " cannot have dtype ", tensor.scalar_type());
  return tensor.sym_sizes();
}

ShapeRef contiguous_operand(const Call& call, const char* name, int64_t rank, Dtypes dtypes) {
  const ShapeRef sizes = operand(call, name, rank, dtypes);
  TORCH_CHECK(call.tensor(name).is_contiguous(), call.name(), ": expected ", name,
              " to be contiguous");
  return sizes;
}

void check_multiple(const Call& call, const char* what, const SymInt& size, int64_t factor) {
  TORCH_CHECK(size > 0 && size % factor == 0, call.name(), ": ", what,
              " needs to be greater than 0 and a multiple of ", factor, ", but got ", size);
}

void check_one_of(const Call& call, const char* what, const SymInt& value,
                  c10::IntArrayRef choices) {
  const auto matches = [&](int64_t choice) { return value == choice; };
  TORCH_CHECK(std::any_of(choices.begin(), choices.end(), matches), call.name(), ": expected ",
              what, " to be one of ", choices, ", but got ", value);
}

Results int_mm(const Call& call) {
  const ShapeRef a = operand(call, "self", 2, {Dtypes(c10::kChar) | c10::kByte, c10::kChar});
  const ShapeRef b = operand(call, "mat2", 2, Dtypes(c10::kChar));
  TORCH_CHECK(a[1] == b[0], "_int_mm: self.size(1) needs to match mat2.size(0) but got ", a[1],
              " and ", b[0]);
  if (call.on_cuda()) {
    TORCH_CHECK(a[0] > 16, "_int_mm: self.size(0) needs to be greater than 16, but got ", a[0]);
    check_multiple(call, "self.size(1)", a[1], 8);
    check_multiple(call, "mat2.size(1)", b[1], 8);
  }
  return dense({a[0], b[1]}, c10::kInt);
}

Results int8_weight_mm(const Call& call) {
  const ShapeRef input = operand(call, "self", 2, kActivations);
  const ShapeRef weight = operand(call, "mat2", 2, Dtypes(c10::kChar));
  check_sizes(call, "mat2", {weight[0], input[1]});
  check_sizes(call, "scales", {weight[0]});
  return dense({input[0], weight[0]}, call.self().scalar_type());
}

// CUDA packs 4-bit weights for the tensor cores, in tiles of 8 rows and 16 columns.
constexpr int64_t kTileRows = 8;
constexpr int64_t kTileColumns = 16;
constexpr int64_t kWarp = 32;

void check_tiles_supported(const Call& call, const SymInt& inner_tiles) {
  check_backend(call, c10::kCUDA);
  TORCH_CHECK(call.capability() >= 80, call.name(),
              " requires a GPU with compute capability 8.0 or newer");
  check_one_of(call, "innerKTiles", inner_tiles, {2, 4, 8});
}

Results pack_int4_tiles(const Call& call) {
  const ShapeRef weight = contiguous_operand(call, "self", 2, c10::kByte);
  const int64_t inner = call.integer("innerKTiles");
  check_tiles_supported(call, inner);
  const SymInt columns = weight[1] * 2;
  check_multiple(call, "the number of columns", columns, inner * kTileColumns);
  return dense({ceil_div(weight[0], kTileRows), columns / (inner * kTileColumns), kWarp, inner / 2},
               c10::kInt);
}

Results pack_int4_pairs(const Call& call) {
  check_backend(call, c10::kCPU);
  const ShapeRef weight = operand(call, "self", 2, Dtypes(c10::kInt));
  TORCH_CHECK(weight[0] % 16 == 0 && weight[1] % 2 == 0, call.name(),
              ": expected a multiple of 16 rows and of 2 columns, but got size ", weight);
  return dense({weight[0], weight[1] / 2}, c10::kByte);
}

// Each group of columns has a scale and a zero point for each output feature.
Results grouped_int4_product(const Call& call, const SymInt& features) {
  check_one_of(call, "qGroupSize", call.size("qGroupSize"), {32, 64, 128, 256});
  check_rank(call, "qScaleAndZeros", 3);
  check_sizes(call, "qScaleAndZeros", {call.tensor("qScaleAndZeros").sym_size(0), features, 2});
  check_same_dtype(call, "self", {"qScaleAndZeros"});
  return dense({call.self().sym_size(0), features}, call.self().scalar_type());
}

Results int4_tiles_mm(const Call& call) {
  const ShapeRef input = contiguous_operand(call, "self", 2, c10::kBFloat16);
  const ShapeRef tiles = contiguous_operand(call, "mat2", 4, c10::kInt);
  const SymInt inner = tiles[3] * 2;
  check_tiles_supported(call, inner);
  check_sizes(call, "mat2", {tiles[0], input[1] / (inner * kTileColumns), kWarp, tiles[3]});
  Results results = grouped_int4_product(call, tiles[0] * kTileRows);
  check_multiple(call, "self.size(1)", input[1], call.integer("qGroupSize"));
  return results;
}

Results int4_pairs_mm(const Call& call) {
  check_backend(call, c10::kCPU);
  const ShapeRef input = contiguous_operand(call, "self", 2, kActivations);
  const ShapeRef pairs = contiguous_operand(call, "mat2", 2, c10::kByte);
  check_sizes(call, "mat2", {pairs[0], input[1] / 2});
  return grouped_int4_product(call, pairs[0]);
}

// Without Arm's KleidiAI, the parts are only converted to float and joined.
Results pack_dynamic_int4(const Call& call) {
  check_backend(call, c10::kCPU);
  TORCH_CHECK(call.tensor("weights").scalar_type() == c10::kByte, call.name(),
              ": expected weights to be uint8");
  SymInt length = 0;
  for (const char* part : {"weights", "scales_zeros", "bias"}) {
    if (call.has(part)) length += call.tensor(part).sym_numel();
  }
  return dense({length}, c10::kFloat);
}

Results dynamic_int4_mm(const Call& call) {
  check_backend(call, c10::kCPU);
  const bool per_channel = call.integer("block_size") == call.integer("in_features");
  const Dtypes dtypes = per_channel ? Dtypes(c10::kFloat) | c10::kBFloat16 : c10::kFloat;
  const ShapeRef input = operand(call, "inp", 2, dtypes);
  return dense({input[0], call.size("out_features")}, call.self().scalar_type());
}

Results mixed_dtypes_linear(const Call& call) {
  check_backend(call, c10::kCUDA);
  TORCH_CHECK(call.capability() / 10 == 8, call.name(),
              ": Supported only on GPUs with compute capability 8.x");
  const Tensor& input = call.self();
  check_dtype(call, input.scalar_type(), kHalves);
  check_same_dtype(call, "input", {"scale", "bias"});
  const ShapeRef weight = operand(call, "weight", 2, Dtypes(c10::kByte));
  TORCH_CHECK(input.dim() > 0 && input.sym_size(-1) == weight[0], call.name(),
              ": Expected input argument to have ", weight[0], " columns, but got size ",
              input.sym_sizes());
  const SymInt features = check_rank(call, "scale", 1).sym_size(0);
  TORCH_CHECK(weight[1] == features || weight[1] * 2 == features, call.name(),
              ": Expected weight argument to have either ", features, " or ", features / 2,
              " columns, but got ", weight[1]);
  if (call.has("bias")) check_sizes(call, "bias", {features});
  check_multiple(call, "weight.size(0)", weight[0], 64);
  check_multiple(call, "scale.size(0)", features, 64);
  return dense(with_size(input, input.dim() - 1, features), input.scalar_type());
}

const Rules kIntegerMatmulRules = {
    {"_int_mm", int_mm, {.work = Work::kMatmul}},
    {"_weight_int8pack_mm", int8_weight_mm, {.work = Work::kMatmul}},
    {"_convert_weight_to_int4pack", pack_int4_tiles},
    {"_weight_int4pack_mm", int4_tiles_mm, {.work = Work::kMatmul}},
    {"_convert_weight_to_int4pack_for_cpu", pack_int4_pairs},
    {"_weight_int4pack_mm_for_cpu", int4_pairs_mm},
    {"_dyn_quant_pack_4bit_weight", pack_dynamic_int4},
    {"_dyn_quant_matmul_4bit", dynamic_int4_mm},
    {"_mixed_dtypes_linear", mixed_dtypes_linear, {.work = Work::kMatmul}},
};

}  // namespace
}  // namespace fake_tensor::meta
