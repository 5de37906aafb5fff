// The scratch memory and the waits of CUDA's factorizations and solvers. cuSOLVER's own workspace
// is not among them, since only cuSOLVER knows its size.
#pragma once

#include "meta_kernels/scratch.h"

namespace fake_tensor::meta::cuda {

void check_errors(const Call& call, Scratch& scratch);
void cholesky(const Call& call, Scratch& scratch);
void cholesky_solve(const Call& call, Scratch& scratch);
void cholesky_inverse(const Call& call, Scratch& scratch);
void determinant(const Call& call, Scratch& scratch);
void eigh(const Call& call, Scratch& scratch);
void inverse(const Call& call, Scratch& scratch);
void ldl_factor(const Call& call, Scratch& scratch);
void ldl_solve(const Call& call, Scratch& scratch);
void lstsq(const Call& call, Scratch& scratch);
void lu(const Call& call, Scratch& scratch);
void lu_factor(const Call& call, Scratch& scratch);
void lu_solve(const Call& call, Scratch& scratch);
void lu_unpack(const Call& call, Scratch& scratch);
void matrix_sqrth(const Call& call, Scratch& scratch);
void polar(const Call& call, Scratch& scratch);
void qr(const Call& call, Scratch& scratch);
// For the routines on Householder reflectors, which have only a status.
void geqrf(const Call& call, Scratch& scratch);
void reflectors(const Call& call, Scratch& scratch);
void householder_product(const Call& call, Scratch& scratch);
void solve(const Call& call, Scratch& scratch);
void solve_triangular(const Call& call, Scratch& scratch);
void svd(const Call& call, Scratch& scratch);
void triangular_solve(const Call& call, Scratch& scratch);

}  // namespace fake_tensor::meta::cuda
