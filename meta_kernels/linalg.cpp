// Factorizations and solvers. libtorch's meta kernels serve the ones that are the same on every
// device, once the dtype is checked. LAPACK and cuSOLVER write their matrices column by column.
#include "meta_kernels/cuda/linalg.h"

#include <absl/strings/ascii.h>

#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kLapack = kFullFloats | kComplex;

// The sizes of a batch of matrices.
struct Matrices {
  ShapeRef batch;
  SymInt rows;
  SymInt columns;
};

Matrices matrices(const Call& call, const Tensor& tensor) {
  const ShapeRef sizes = tensor.sym_sizes();
  TORCH_CHECK(sizes.size() >= 2, call.name(),
              ": The input tensor must have at least 2 dimensions, but got size ", sizes);
  return {sizes.slice(0, sizes.size() - 2), sizes[sizes.size() - 2], sizes.back()};
}

Matrices square_matrices(const Call& call, const Tensor& tensor) {
  Matrices result = matrices(call, tensor);
  TORCH_CHECK(result.rows == result.columns, call.name(),
              ": A must be batches of square matrices, but they are ", result.rows, " by ",
              result.columns, " matrices");
  return result;
}

Spec column_major(ShapeRef batch, const SymInt& rows, const SymInt& columns, ScalarType dtype) {
  c10::DimVector order = row_major_order(batch.size() + 2);
  std::swap(order[batch.size()], order.back());
  return permuted(joined(batch, {rows, columns}), dtype, order);
}

Spec column_major(const Matrices& sizes, ScalarType dtype) {
  return column_major(sizes.batch, sizes.rows, sizes.columns, dtype);
}

// An `out=` tensor of another dtype gets a row-major copy of the result.
Spec or_cast(const Call& call, Spec result, size_t position = 0) {
  const bool copied = call.has_out() && call.out(position).scalar_type() != result.dtype;
  return (copied ? dense(result.sizes, result.dtype) : std::move(result)).castable();
}

// The dtype of the first argument, which the named ones must share.
ScalarType lapack_dtype(const Call& call, std::initializer_list<Arg> others = {}) {
  check_same_dtype(call, 0, others);
  check_dtype_unless_empty(call, call.self(), kLapack);
  return call.self().scalar_type();
}

// For the kernels that look at the dtype even when there is nothing to compute.
ScalarType strict_lapack_dtype(const Call& call, std::initializer_list<Arg> others = {}) {
  check_dtype(call, call.self().scalar_type(), kLapack);
  return lapack_dtype(call, others);
}

Results triangular_solve(const Call& call) {
  strict_lapack_dtype(call, {"A"});
  return Results::from_libtorch();
}

Results checked_libtorch(const Call& call) {
  lapack_dtype(call);
  // On known values the CPU kernel throws if the factorization fails. It always pivots.
  const bool pivots = !call.has("pivot") || call.flag("pivot");
  if (call.flag("check_errors") && pivots) call.data().real_results();
  return Results::from_libtorch();
}

Results lu(const Call& call) {
  TORCH_CHECK(call.on_cuda() || call.flag("pivot") || is_empty(call.self()), call.name(),
              ": LU without pivoting is not implemented on the CPU");
  return checked_libtorch(call);
}

Results cross(const Call& call) {
  check_same_dtype(call, "self", {"other"});
  check_dtype(call, call.self().scalar_type(), kNumbers);
  return Results::from_libtorch();
}

// Whether a factorization failed is a value. Where it is unknown, the factorization succeeded.
Results check_errors(const Call& call) {
  const bool failed = call.data().count_nonzero(call.self()).value_or(0) != 0;
  return failed ? Results::from_libtorch() : Results();
}

Results svd(const Call& call) {
  const auto [batch, m, n] = matrices(call, call.self());
  check_dtype(call, call.self().scalar_type(), kInexact);
  const ScalarType dtype = lapack_dtype(call);
  if (call.has("driver")) {
    const std::string_view driver = call.text("driver");
    TORCH_CHECK(call.on_cuda(), "linalg.svd: keyword argument `driver=` is only supported on CUDA");
    TORCH_CHECK(driver == "gesvd" || driver == "gesvdj" || driver == "gesvda",
                "linalg.svd: unknown svd driver ", driver);
  }
  const SymInt k = m.min(n);
  const Spec values = dense(joined(batch, {k}), c10::toRealValueType(dtype));
  if (!call.flag("compute_uv")) return {dense({0}, dtype), values, dense({0}, dtype)};
  const bool full = call.flag("full_matrices");
  // cuSOLVER writes V, and Vh is its transpose.
  return {column_major(batch, m, full ? m : k, dtype), values,
          call.on_cuda() ? dense(joined(batch, {full ? n : k, n}), dtype)
                         : column_major(batch, full ? n : k, n, dtype)};
}

Results eigenvalues(const Call& call) {
  const Matrices a = square_matrices(call, call.self());
  return dense(joined(a.batch, {a.rows}), c10::toComplexType(strict_lapack_dtype(call))).castable();
}

Results eig(const Call& call) {
  Results results = eigenvalues(call);
  const ScalarType dtype = std::get<Spec>(results[0]).dtype;
  Spec vectors = call.on_cuda() ? dense(call.self().sym_sizes(), dtype)
                                : column_major(matrices(call, call.self()), dtype);
  results.emplace_back(or_cast(call, std::move(vectors), 1));
  return results;
}

Results matrix_exp(const Call& call) {
  const Tensor& self = call.self();
  const Matrices a = square_matrices(call, self);
  check_dtype(call, self.scalar_type(), kInexact);
  if (a.rows == 0) return like(self);
  if (a.rows == 1) return elementwise(call, {self}, self.scalar_type());
  return contiguous_like(self);
}

Results matrix_sqrth(const Call& call) {
  const Matrices a = square_matrices(call, call.self());
  const ScalarType dtype = strict_lapack_dtype(call);
  return a.rows == 0 ? like(call.self()) : dense(call.self().sym_sizes(), dtype);
}

Results cholesky_inverse(const Call& call) {
  return or_cast(call, column_major(square_matrices(call, call.self()), lapack_dtype(call)));
}

// X in AX = B, or in XA = B.
Spec solution(const Call& call, const Tensor& a_tensor, const Tensor& b_tensor, bool left) {
  const Matrices a = square_matrices(call, a_tensor);
  const Matrices b = matrices(call, b_tensor);
  TORCH_CHECK(a.rows == (left ? b.rows : b.columns), call.name(),
              ": Incompatible shapes of A and B for the equation ", left ? "AX = B" : "XA = B",
              " (", a.rows, "x", a.columns, " and ", b.rows, "x", b.columns, ")");
  return column_major(broadcast(a.batch, b.batch), b.rows, b.columns, lapack_dtype(call));
}

Results cholesky_solve(const Call& call) {
  check_same_dtype(call, 0, {1});
  Spec result = solution(call, call.tensor(1), call.self(), /*left=*/true);
  return call.has_out() ? dense(result.sizes, result.dtype).castable() : std::move(result);
}

Results solve_triangular(const Call& call) {
  const Tensor& a = call.self();
  strict_lapack_dtype(call);
  Spec result = solution(call, a, call.tensor("B"), call.flag("left"));
  // The kernel solves the transposed system, if that saves it from resolving a conjugate.
  const bool transposes =
      a.is_conj() &&
      a.sym_strides() == ShapeRef(column_major(matrices(call, a), result.dtype).strides);
  return transposes ? dense(result.sizes, result.dtype) : result;
}

Results geqrf(const Call& call) {
  const Matrices a = matrices(call, call.self());
  const ScalarType dtype = strict_lapack_dtype(call);
  return {or_cast(call, column_major(a, dtype)),
          dense(joined(a.batch, {a.rows.min(a.columns)}), dtype).castable()};
}

// The Householder reflectors in the first argument, with their scales in the second.
Matrices reflectors(const Call& call) {
  Matrices a = matrices(call, call.self());
  const ShapeRef tau = call.tensor(1).sym_sizes();
  TORCH_CHECK(tau.size() == a.batch.size() + 1, call.name(),
              ": Expected tau to have one dimension less than input, but got size ", tau);
  TORCH_CHECK(tau.slice(0, a.batch.size()) == a.batch, call.name(),
              ": Expected batch dimensions of tau to be equal to input.shape[:-2], but got ", tau);
  TORCH_CHECK(tau.back() <= a.rows.min(a.columns), call.name(),
              ": input.shape[-1] and input.shape[-2] must be greater than or equal to "
              "tau.shape[-1]");
  return a;
}

Results householder_product(const Call& call) {
  const Matrices a = reflectors(call);
  TORCH_CHECK(a.rows >= a.columns, call.name(),
              ": input.shape[-2] must be greater than or equal to input.shape[-1]");
  return or_cast(call, column_major(a, strict_lapack_dtype(call, {1})));
}

Results ormqr(const Call& call) {
  const Matrices a = reflectors(call);
  const Matrices other = matrices(call, call.tensor(2));
  TORCH_CHECK(other.batch == a.batch, call.name(),
              ": Expected batch dimensions of other to be equal to input.shape[:-2], but got ",
              other.batch);
  const bool left = call.flag("left");
  TORCH_CHECK((left ? other.rows : other.columns) == a.rows, call.name(), ": other.shape[",
              left ? -2 : -1, "] must be equal to input.shape[-2]");
  return column_major(other, lapack_dtype(call, {1, 2}));
}

std::string lstsq_driver(const Call& call) {
  if (!call.has("driver")) return call.on_cuda() ? "gels" : "gelsy";
  std::string driver = absl::AsciiStrToLower(std::string(call.text("driver")));
  TORCH_CHECK(driver == "gels" || !call.on_cuda(),
              "linalg.lstsq: `driver` other than `gels` is not supported on CUDA");
  TORCH_CHECK(driver == "gels" || driver == "gelsy" || driver == "gelsd" || driver == "gelss",
              "linalg.lstsq: parameter `driver` should be one of (gels, gelsy, gelsd, gelss)");
  return driver;
}

// The drivers that use the SVD give residuals only if every matrix turns out to have full rank.
bool has_full_rank(const Call& call, const SymInt& residual_count) {
  if (const auto real = call.data().real_results()) {
    return ShapeRef(std::get<Spec>((*real)[1]).sizes) != ShapeRef{0};
  }
  return call.data().assume_size(residual_count) != 0;
}

Results lstsq(const Call& call) {
  const auto [a_batch, m, n] = matrices(call, call.self());
  const ShapeRef given = call.tensor("b").sym_sizes();
  const size_t rank = a_batch.size() + 2;
  TORCH_CHECK(given.size() == rank || given.size() == rank - 1, call.name(),
              ": input.dim() must be greater or equal to other.dim() and (input.dim() - "
              "other.dim()) <= 1");
  const bool vector = given.size() == 1 || given == ShapeRef(joined(a_batch, {m}));
  const Shape b = vector ? joined(given, {1}) : shape_of(given);
  TORCH_CHECK(b[b.size() - 2] == m, call.name(), ": input.size(-2) should match other.size(",
              vector ? -1 : -2, ")");
  const Shape batch = broadcast(a_batch, ShapeRef(b).slice(0, b.size() - 2));
  const ScalarType dtype = lapack_dtype(call, {"b"});
  const ScalarType real = c10::toRealValueType(dtype);
  const std::string driver = lstsq_driver(call);
  const bool uses_svd = driver == "gelsd" || driver == "gelss";

  // The solution is the first rows of a work space that held the right-hand sides.
  Spec x = column_major(batch, m.max(n), b.back(), dtype);
  x.sizes[batch.size()] = n;
  if (vector) {
    x.sizes.pop_back();
    x.strides.pop_back();
  }
  const Shape residuals = joined(batch, {b.back()});
  const bool has_residuals =
      m > n && (driver == "gels" || (uses_svd && has_full_rank(call, product(residuals))));
  return {or_cast(call, std::move(x)), dense(has_residuals ? residuals : Shape{0}, real).castable(),
          dense(driver != "gels" ? shape_of(a_batch) : Shape{0}, c10::kLong).castable(),
          dense(uses_svd ? joined(a_batch, {m.min(n)}) : Shape{0}, real).castable()};
}

// What these kernels allocate depends on the values that they read.
void waits(const Call& call, Scratch& scratch) {
  if (call.self().numel() > 0) scratch.wait();
}

const Rules kLinalgRules = {
    {"linalg_cholesky_ex", checked_libtorch, cuda::cholesky},
    {"linalg_inv_ex", checked_libtorch, cuda::inverse},
    {"linalg_qr", checked_libtorch, cuda::qr},
    {"linalg_polar", checked_libtorch, cuda::polar},
    {"linalg_ldl_factor_ex", checked_libtorch, cuda::ldl_factor},
    {"linalg_ldl_solve", checked_libtorch, cuda::ldl_solve},
    {"linalg_lu_solve", checked_libtorch, cuda::lu_solve},
    {"_linalg_det _linalg_slogdet", checked_libtorch, cuda::determinant},
    {"_linalg_solve_ex", checked_libtorch, cuda::solve},
    {"_linalg_eigh", checked_libtorch, cuda::eigh},
    {"linalg_lu", lu, cuda::lu},
    {"linalg_lu_factor_ex", lu, cuda::lu_factor},
    {"lu_unpack", kOwnKernel, cuda::lu_unpack},
    {"triangular_solve", triangular_solve, cuda::triangular_solve},
    {"linalg_cross", cross, kNoAliasing},
    {"_linalg_check_errors", check_errors, cuda::check_errors},
    {"_linalg_svd", svd, cuda::svd},
    {"_linalg_eigvals linalg_eigvals", eigenvalues, waits},
    {"linalg_eig", eig, waits},
    {"linalg_matrix_exp", matrix_exp, waits},
    {"linalg_matrix_sqrth", matrix_sqrth, cuda::matrix_sqrth},
    {"cholesky", cholesky_inverse, waits},  // before torch 2.14
    {"cholesky_inverse", cholesky_inverse, cuda::cholesky_inverse},
    {"cholesky_solve _cholesky_solve_helper", cholesky_solve, cuda::cholesky_solve},
    {"linalg_solve_triangular", solve_triangular, cuda::solve_triangular},
    {"geqrf", geqrf, cuda::geqrf},
    {"linalg_householder_product", householder_product, cuda::householder_product},
    {"ormqr", ormqr, cuda::reflectors},
    {"linalg_lstsq", lstsq, cuda::lstsq},
};

}  // namespace
}  // namespace fake_tensor::meta
