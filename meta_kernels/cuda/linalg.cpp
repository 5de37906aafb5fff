#include "meta_kernels/cuda/linalg.h"

#include <c10/util/accumulate.h>

#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

// A batch of matrices.
struct Batch {
  explicit Batch(const Tensor& tensor)
      : sizes(tensor.sizes().slice(0, std::max<int64_t>(tensor.dim() - 2, 0))),
        count(c10::multiply_integers(sizes)),
        rows(tensor.size(std::max<int64_t>(tensor.dim() - 2, 0))),
        columns(tensor.dim() > 1 ? tensor.size(-1) : 1),
        item_size(tensor.element_size()) {}

  int64_t rank() const { return std::min(rows, columns); }
  int64_t bytes(int64_t per_matrix) const { return count * per_matrix * item_size; }
  int64_t bytes() const { return bytes(rows * columns); }
  // cuBLAS's batched routines take an array of addresses, and LAPACK's kind give a status.
  int64_t addresses() const { return 8 * count; }
  int64_t statuses() const { return 4 * count; }
  int64_t pivots() const { return 4 * count * rank(); }

  c10::IntArrayRef sizes;
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t item_size;
};

Temporary column_major(Scratch& scratch, const Tensor& tensor) {
  if (tensor.dim() < 2) return scratch.contiguous(tensor);
  return scratch.contiguous(Geometry(tensor).transposed(tensor.dim() - 2, tensor.dim() - 1));
}

void read_statuses(const Call& call, Scratch& scratch, c10::IntArrayRef sizes) {
  const Temporary failed = any(call, scratch, sizes);
  if (c10::multiply_integers(sizes) == 1) scratch.bytes(1);
  scratch.wait();
}

void check_if_asked(const Call& call, Scratch& scratch) {
  if (call.flag("check_errors")) read_statuses(call, scratch, Batch(call.self()).sizes);
}

void batched_call(Scratch& scratch, int64_t count, int arrays) {
  const Temporary addresses = scratch.bytes({8 * count, arrays > 1 ? 8 * count : 0});
  scratch.blas_workspace();
}

// Batches of small square matrices go to cuBLAS, and others one by one to cuSOLVER.
void factor_lu(Scratch& scratch, const Batch& a) {
  const bool small = a.rows <= 16 || (a.rows < 512 && a.count > 16);
  if (a.bytes() > 0 && a.count > 1 && a.rows == a.columns && small)
    batched_call(scratch, a.count, 1);
}

void solve_triangle(Scratch& scratch, int64_t count, int64_t order) {
  if (count > 8 || order < 64) return batched_call(scratch, count, 2);
  scratch.repeat(count, [&] { scratch.blas_workspace(); });
}

void solve_with_lu(Scratch& scratch, const Batch& lu, int64_t count, bool transposed) {
  const bool one_by_one = lu.rows >= 64 && count <= (transposed ? 1 : 2);
  if (one_by_one) return static_cast<void>(scratch.bytes(4));
  batched_call(scratch, count, 2);
}

void solve_with_cholesky(Scratch& scratch, const Tensor& factor, const Batch& b) {
  if (b.count != 1 && b.columns != 1) {
    return scratch.repeat(2, [&] { solve_triangle(scratch, b.count, b.rows); });
  }
  Temporary kept = scratch.bytes(b.statuses());
  kept += scratch.bytes(b.bytes(b.rows * b.rows) * (factor.numel() > 0 ? 1 : 0));
  if (b.count > 1) scratch.bytes({b.addresses(), b.addresses()});
}

// The factors P, L and U from the packed ones.
void unpack_lu(Scratch& scratch, const Batch& a) {
  const Temporary range = scratch.bytes(8 * a.rows);
  if (a.count != 1) scratch.bytes(8 * a.rows * a.count);
}

// For a nonempty input, whose results are allocated already.
void decompose_singular(const Call& call, Scratch& scratch, const Batch& a, bool with_vectors) {
  const Temporary statuses = scratch.bytes(a.statuses());
  {
    // Small matrices go in one batch, whose routine writes all vectors whether wanted or not.
    const bool is_batched = std::max(a.rows, a.columns) <= 32;
    const int64_t longest = std::max(a.rows, a.columns);
    Temporary kept = scratch.bytes(a.bytes());
    if (!with_vectors) {
      kept += scratch.bytes({a.bytes(a.rows * (is_batched ? a.rows : a.rank())),
                             a.bytes(a.columns * (is_batched ? a.columns : a.rank()))});
    } else if (is_batched && a.rows != a.columns && !call.flag("full_matrices")) {
      kept += scratch.bytes(a.bytes(longest * longest));
    }
  }
  scratch.wait();  // to see which matrices did not converge
  read_statuses(call, scratch, a.sizes);
}

void decompose_hermitian(const Call& call, Scratch& scratch, const Batch& a) {
  const Temporary statuses = scratch.bytes(a.statuses());
  read_statuses(call, scratch, a.sizes);
}

int64_t real_size(const Call& call) {
  return static_cast<int64_t>(c10::elementSize(c10::toRealValueType(call.self().scalar_type())));
}

// `(left * scales) @ right`, and then half of its sum with its adjoint.
void symmetric_product(Scratch& scratch, int64_t bytes, c10::function_ref<void()> allocate_result) {
  Temporary scaled = scratch.bytes(bytes);
  const Temporary product = scratch.bytes(bytes);
  scratch.blas_workspace();
  scaled.reset();
  const Temporary doubled = scratch.bytes(bytes);
  allocate_result();
}

}  // namespace

void check_errors(const Call& call, Scratch& scratch) {
  read_statuses(call, scratch, call.self().sizes());
}

void cholesky(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() == 0) return;
  if (a.count > 1) scratch.bytes(a.addresses());
  check_if_asked(call, scratch);
}

void cholesky_solve(const Call& call, Scratch& scratch) {
  solve_with_cholesky(scratch, call.tensor(1), Batch(scratch.output()));
}

void cholesky_inverse(const Call& call, Scratch& scratch) {
  const Temporary factor = scratch.like(call.self());
  solve_with_cholesky(scratch, call.self(), Batch(call.self()));
}

// The sign comes from the number of rows that pivoting has moved.
void determinant(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const int64_t diagonals = a.count * a.rows;
  const Temporary statuses = scratch.bytes(a.statuses());
  factor_lu(scratch, a);
  const bool takes_logarithm = call.name() == "_linalg_slogdet";
  const Temporary product = scratch.bytes(takes_logarithm ? 0 : a.bytes(1));
  Temporary moved = scratch.bytes({4 * a.rows, diagonals});
  Temporary sign = scratch.bytes(8 * a.count);
  scratch.bytes(8 * diagonals);
  moved.reset();
  if (!takes_logarithm) return;
  scratch.bytes({a.bytes(a.rows), a.bytes(1)});
  sign.reset();
  scratch.bytes(diagonals * real_size(call));
}

void eigh(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() == 0) return;
  scratch.results({1, 0});
  const Temporary vectors = scratch.bytes(call.flag("compute_v") ? 0 : a.bytes());
  decompose_hermitian(call, scratch, a);
}

void geqrf(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const bool is_batched = a.rows <= 256 && a.count >= std::max<int64_t>(2, a.rows / 16);
  if (!is_batched) return reflectors(call, scratch);
  batched_call(scratch, a.bytes() > 0 ? a.count : 0, 2);
}

void inverse(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() > 0) {
    const Temporary factors = scratch.bytes({a.bytes(), a.pivots()});
    factor_lu(scratch, a);
    solve_with_lu(scratch, a, a.count, /*transposed=*/false);
  }
  check_if_asked(call, scratch);
}

void ldl_factor(const Call& call, Scratch& scratch) { check_if_asked(call, scratch); }

void ldl_solve(const Call& call, Scratch& scratch) {
  if (scratch.output().numel() == 0) return;
  Temporary kept = column_major(scratch, call.tensor("LD"));
  kept += scratch.bytes({8 * call.tensor("pivots").numel(), 4});
  scratch.wait();
}

void lstsq(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const Temporary statuses = scratch.bytes(a.statuses());
  scratch.results();
  {
    const Temporary factors = scratch.bytes({a.bytes(), a.bytes(a.rank())});
    if (a.bytes() > 0) solve_triangle(scratch, a.count, a.rank());
  }
  read_statuses(call, scratch, a.sizes);
}

// The packed factors go into whichever of L and U has their sizes.
void lu(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const Temporary kept = scratch.bytes({a.pivots(), a.statuses()});
  factor_lu(scratch, a);
  if (call.flag("pivot")) unpack_lu(scratch, a);
}

void lu_factor(const Call& call, Scratch& scratch) {
  factor_lu(scratch, Batch(call.self()));
  check_if_asked(call, scratch);
}

void lu_solve(const Call& call, Scratch& scratch) {
  const Batch solution(scratch.output());
  if (solution.bytes() == 0) return;
  const Batch lu(call.tensor("LU"));
  Temporary kept = column_major(scratch, call.tensor("LU"));
  kept += scratch.contiguous("pivots");
  if (lu.count != solution.count) {
    kept += scratch.bytes({solution.bytes(lu.rows * lu.rows), 4 * solution.count * lu.rows});
  }
  solve_with_lu(scratch, lu, solution.count, call.flag("adjoint") == call.flag("left"));
}

void lu_unpack(const Call& call, Scratch& scratch) {
  if (call.flag("unpack_pivots")) unpack_lu(scratch, Batch(call.self()));
}

void matrix_sqrth(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() == 0) return;
  const int64_t values = a.count * a.rows * real_size(call);
  Temporary kept = scratch.bytes({a.bytes(), values});
  decompose_hermitian(call, scratch, a);
  Temporary clamped = scratch.bytes(values);
  kept += scratch.bytes(values);
  clamped.reset();
  symmetric_product(scratch, a.bytes(), [&] { scratch.results(); });
}

void polar(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() == 0) return;
  const int64_t square = a.bytes(a.columns * a.columns);
  Temporary kept = scratch.bytes({square, a.bytes(), a.count * a.columns * real_size(call)});
  decompose_singular(call, scratch, a, /*with_vectors=*/true);
  symmetric_product(scratch, square, [&] { kept += scratch.bytes(square); });
  kept += scratch.bytes(a.bytes());
  scratch.blas_workspace();
}

void qr(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const bool has_q = call.text("mode") != "r";
  const auto holds_input = [&](size_t index) {
    return scratch.output(index).sizes() == call.self().sizes();
  };
  Temporary kept = scratch.bytes(a.bytes(a.rank()));
  if (!(has_q && holds_input(0)) && !holds_input(1)) kept += scratch.bytes(a.bytes());
  geqrf(call, scratch);
  if (has_q) householder_product(call, scratch);
}

void reflectors(const Call& /*call*/, Scratch& scratch) { scratch.bytes(4); }

void householder_product(const Call& call, Scratch& scratch) {
  if (scratch.output().numel() > 0) reflectors(call, scratch);
}

void solve(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  const Tensor& result = scratch.output();
  factor_lu(scratch, a);
  if (result.numel() > 0) {
    const bool is_vector = result.dim() < call.self().dim();
    const int64_t count = is_vector ? result.numel() / a.rows : Batch(result).count;
    const Temporary as_matrix = scratch.bytes(is_vector ? Geometry(result).bytes() : 0);
    solve_with_lu(scratch, a, count, /*transposed=*/!call.flag("left"));
  }
  check_if_asked(call, scratch);
}

void solve_triangular(const Call& call, Scratch& scratch) {
  const Tensor& triangle = call.self();
  const Batch b(scratch.output());
  const int64_t order = triangle.size(-1);
  const Geometry transposed = Geometry(triangle).transposed(triangle.dim() - 2, triangle.dim() - 1);
  const bool is_usable =
      Batch(triangle).count == b.count && (triangle.is_contiguous() || transposed.is_contiguous());
  const Temporary copy = scratch.bytes(is_usable ? 0 : b.bytes(order * order));
  if (b.bytes() == 0) return batched_call(scratch, order > 0 ? b.count : 0, 1);
  solve_triangle(scratch, b.count, order);
}

void svd(const Call& call, Scratch& scratch) {
  const Batch a(call.self());
  if (a.bytes() == 0) return;
  scratch.results({0, 2, 1});
  decompose_singular(call, scratch, a, call.flag("compute_uv"));
}

void triangular_solve(const Call& /*call*/, Scratch& scratch) {
  const Batch b(scratch.output());
  solve_triangle(scratch, b.bytes() > 0 ? b.count : 0, b.rows);
}

}  // namespace fake_tensor::meta::cuda
