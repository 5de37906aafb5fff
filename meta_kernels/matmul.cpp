// Products of matrices and vectors in the ordinary dtypes.
#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// cuBLAS multiplies no integers.
constexpr Support kBlas(kNumbers, kInexact);

// The two factors follow `self` in the operators that add a product to it.
struct Factors {
  Factors(const Call& call, int first) : a(call.tensor(first)), b(call.tensor(first + 1)) {}
  const Tensor& a;
  const Tensor& b;
};

ScalarType product_dtype(const Call& call, const Factors& factors, Support support = kBlas) {
  const ScalarType dtype = factors.a.scalar_type();
  TORCH_CHECK(dtype == factors.b.scalar_type(), call.name(),
              ": expected mat1 and mat2 to have the same dtype, but got: ", factors.a.dtype(),
              " != ", factors.b.dtype());
  if (!kBlas.cuda.contains(dtype) && !is_empty(factors.b)) {
    check_dtype_unless_empty(call, factors.a, support);
  }
  if (!call.has("out_dtype")) return dtype;
  check_backend(call, c10::kCUDA);
  const ScalarType asked = *call.dtype("out_dtype");
  if (asked == dtype) return dtype;
  TORCH_CHECK(asked == c10::kFloat && kHalves.contains(dtype), call.name(),
              ": out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs");
  TORCH_CHECK(dtype != c10::kBFloat16 || call.capability() >= 80, call.name(),
              ": a float product of BFloat16 inputs needs compute capability 8.0 or higher");
  return asked;
}

Spec matrix_product(const Call& call, const Factors& factors) {
  const ShapeRef a = factors.a.sym_sizes();
  const ShapeRef b = factors.b.sym_sizes();
  TORCH_CHECK(a.size() == 2, call.name(), call.has("mat1") ? ": mat1" : ": self",
              " must be a matrix, got ", a.size(), "-D tensor");
  TORCH_CHECK(b.size() == 2, call.name(), ": mat2 must be a matrix, got ", b.size(), "-D tensor");
  TORCH_CHECK(a[1] == b[0], "mat1 and mat2 shapes cannot be multiplied (", a[0], "x", a[1], " and ",
              b[0], "x", b[1], ")");
  const Dtypes on_cpu = kBlas.cpu | (kFloat8s - c10::kFloat8_e8m0fnu);
  return dense({a[0], b[1]}, product_dtype(call, factors, {on_cpu, kBlas.cuda}));
}

Spec batched_product(const Call& call, const Factors& factors) {
  const ShapeRef a = factors.a.sym_sizes();
  const ShapeRef b = factors.b.sym_sizes();
  TORCH_CHECK(a.size() == 3, call.name(), ": batch1 must be a 3D tensor, got size ", a);
  TORCH_CHECK(b.size() == 3, call.name(), ": batch2 must be a 3D tensor, got size ", b);
  TORCH_CHECK(a[0] == b[0] && a[2] == b[1], call.name(),
              ": Expected size for first two dimensions of batch2 tensor to be: [", a[0], ", ",
              a[2], "] but got: [", b[0], ", ", b[1], "].");
  // With nothing to multiply, the kernel returns before it compares the dtypes.
  const bool unchecked = factors.a.scalar_type() != factors.b.scalar_type() &&
                         (is_empty(factors.a) || is_empty(factors.b));
  return dense({a[0], a[1], b[2]},
               unchecked ? factors.b.scalar_type() : product_dtype(call, factors));
}

Spec summed_product(const Call& call, const Factors& factors) {
  const Spec batch = batched_product(call, factors);
  return dense({batch.sizes[1], batch.sizes[2]}, product_dtype(call, factors));
}

Spec vector_product(const Call& call, const Factors& factors) {
  const ShapeRef matrix = factors.a.sym_sizes();
  const ShapeRef vector = factors.b.sym_sizes();
  TORCH_CHECK(matrix.size() == 2 && vector.size() == 1, call.name(),
              ": matrix @ vector expected, got sizes ", matrix, " and ", vector);
  TORCH_CHECK(matrix[1] == vector[0], call.name(), ": size mismatch, got mat (", matrix[0], "x",
              matrix[1], "), vec (", vector[0], ")");
  return dense({matrix[0]}, product_dtype(call, factors));
}

using Product = Spec (*)(const Call&, const Factors&);

template <Product multiply>
Results alone(const Call& call) {
  return multiply(call, Factors(call, 0));
}

template <Product multiply>
Results added_to_self(const Call& call) {
  const Factors factors(call, 1);
  Spec result = multiply(call, factors);
  const ScalarType dtype = call.self().scalar_type();
  TORCH_CHECK(dtype == result.dtype || dtype == factors.a.scalar_type(), call.name(),
              ": self and mat2 must have the same dtype, but got ", dtype, " and ",
              factors.b.scalar_type());
  check_expands(call, call.self(), result.sizes);
  // Even when the product is empty, `self` is multiplied by a number.
  if (dtype == c10::kBool && product(result.sizes) != 0) check_dtype(call, dtype, kBlas);
  return result;
}

Results addmm_activation(const Call& call) {
  check_dtype(call, call.self().scalar_type(), call.flag("use_gelu") ? kFloats : kReals);
  return added_to_self<matrix_product>(call);
}

Results dot(const Call& call) {
  const auto [a, b] = Factors(call, 0);
  TORCH_CHECK(a.dim() == 1 && b.dim() == 1, call.name(), ": 1D tensors expected, but got ", a.dim(),
              "D and ", b.dim(), "D tensors");
  TORCH_CHECK(a.scalar_type() == b.scalar_type(), call.name(),
              ": expected both vectors to have same dtype, but found ", a.scalar_type(), " and ",
              b.scalar_type());
  TORCH_CHECK(a.sym_size(0) == b.sym_size(0), call.name(), ": inconsistent tensor size, got ",
              a.sym_size(0), " and ", b.sym_size(0), " elements");
  check_dtype(call, a.scalar_type(), kBlas);
  return dense({}, a.scalar_type());
}

void check_coefficient(const Call& call, const char* name, ScalarType dtype) {
  const c10::Scalar value = call.scalar(name);
  TORCH_CHECK(!value.isBoolean() || dtype == c10::kBool, "Boolean ", name,
              " only supported for Boolean results.");
  TORCH_CHECK(value.isIntegral(/*includeBool=*/true) || !is_integer(dtype),
              "For integral input tensors, argument ", name,
              " must not be a floating point number.");
}

// Not BLAS, but an elementwise kernel over `self`, a column and a row.
Results addr(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& a = check_rank(call, "vec1", 1);
  const Tensor& b = check_rank(call, "vec2", 1);
  const Shape sizes = {a.sym_size(0), b.sym_size(0)};
  check_expands(call, self, sizes);
  const Spec column = strided({sizes[0], 1}, {a.sym_stride(0), a.sym_stride(0)}, a.scalar_type());
  // `self` is expanded first, so it counts in promotion even when it has no dimensions.
  const ScalarType dtype =
      c10::promoteTypes(self.scalar_type(), c10::promoteTypes(a.scalar_type(), b.scalar_type()));
  check_dtype(call, dtype, kStandard);
  check_coefficient(call, "beta", dtype);
  check_coefficient(call, "alpha", dtype);
  return elementwise(call, {self, column, b}, dtype).castable();
}

Results linear_combination(const Call& call) {
  const Tensor& input = call.self();
  TORCH_CHECK(input.dim() > 0 && !is_empty(input), call.name(), ": Empty tensor not supported");
  check_rank(call, "coefficients", 2);
  check_dtype(call, input.scalar_type(), kStandard);
  return dense(with_size(input, 0, call.tensor("coefficients").sym_size(0)), input.scalar_type());
}

// cuBLASLt adds a bias as it multiplies.
bool has_fused_bias(const Call& call, const Factors& factors) {
  if (!call.has("mat1") || call.in_place()) return false;
  const Tensor& bias = call.self();
  const c10::Scalar beta = call.scalar("beta");
  const Tensor& b = factors.b;
  return !beta.isComplex() && beta.toDouble() == 1 && bias.is_floating_point() &&
         bias.is_contiguous() && bias.dim() > 0 && bias.size(-1) == b.size(1) &&
         bias.numel() == b.size(1) && b.size(0) > 1 && b.size(1) > 1;
}

void product_scratch(const Call& call, Scratch& scratch) {
  const Factors factors(call, call.has("beta") ? 1 : 0);
  if (factors.a.numel() == 0 || factors.b.numel() == 0) return;
  const auto multiply = [&](auto as_matrix) {
    Temporary copies = cuda::for_blas(scratch, scratch.output());
    copies += cuda::for_blas(scratch, as_matrix(factors.b));
    copies += cuda::for_blas(scratch, as_matrix(factors.a));
    has_fused_bias(call, factors) ? scratch.blas_lt_workspace() : scratch.blas_workspace();
  };
  if (factors.a.dim() == scratch.output().dim()) return multiply(std::identity());
  scratch.repeat(factors.a.size(0), [&] {
    multiply([](Geometry batch) {
      batch.sizes.erase(batch.sizes.begin());
      batch.strides.erase(batch.strides.begin());
      return batch;
    });
  });
}

// torch's Python package gives real outer products to a Triton kernel, which needs no memory.
void bmm_scratch(const Call& call, Scratch& scratch) {
  if (call.self().size(2) != 1 || call.self().is_complex()) product_scratch(call, scratch);
}

void vector_scratch(const Call& call, Scratch& scratch) {
  const Factors factors(call, call.has("beta") ? 1 : 0);
  Temporary copies;
  if (factors.a.dim() == 2) {
    if (factors.a.numel() == 0) return;
    if (factors.b.stride(0) == 0) copies += scratch.contiguous(factors.b);
    copies += cuda::for_blas(scratch, factors.a);
  }
  scratch.blas_workspace();
}

const RulesOf<Work::kMatmul> kMatmulRules = {
    {"mm", alone<matrix_product>, product_scratch},
    {"bmm", alone<batched_product>, bmm_scratch},
    {"mv", alone<vector_product>, vector_scratch},
    {"addmm", added_to_self<matrix_product>, product_scratch},
    {"_addmm_activation", addmm_activation, product_scratch},
    {"baddbmm", added_to_self<batched_product>, product_scratch},
    {"addbmm", added_to_self<summed_product>, product_scratch},
    {"addmv", added_to_self<vector_product>, vector_scratch},
    {"dot vdot", dot, vector_scratch},
};

const Rules kOuterProductRules = {
    {"addr", addr},
    {"_compute_linear_combination", linear_combination},
};

}  // namespace
}  // namespace fake_tensor::meta
