"""Factorizations and Fourier transforms: what OpInfo does not reach, and where CUDA differs."""

from functools import partial

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

Complex = partial(T, dtype=torch.complex64)
Half = partial(T, dtype=torch.float16)
Long = partial(T, dtype=torch.int64)
linalg = torch.linalg

test_factorizations = run(
    agrees(aten._cholesky_solve_helper, T(2, 3, 4), T(2, 3, 3), False),
    agrees(linalg.lstsq, torch.eye(5, 3), T(5, 2), driver="gelsd"),
    agrees(linalg.lstsq, torch.zeros(5, 3), T(5, 2), driver="gelsd"),
    agrees(linalg.solve_triangular, Complex(3, 3), Complex(2, 3, 4), upper=True),
    rejects("not positive-definite", linalg.cholesky, torch.zeros(2, 2)),
    rejects("not implemented for 'Half'", linalg.lu_factor, Half(3, 3)),
    rejects("singular", linalg.inv_ex, torch.zeros(2, 2), check_errors=True),
    agrees(linalg.matrix_exp, T(2, 1, 1, order="reversed")),
    rejects("without pivoting", linalg.lu, T(3, 3), pivot=False),
    rejects("only supported on CUDA", linalg.svd, T(3, 3), driver="gesvd"),
    cuda_gives(T(3, 3, order="reversed"), linalg.cholesky, T(3, 3)),
    cuda_gives(T(3, 3, order="reversed"), linalg.inv, T(3, 3)),
    cuda_gives(T(3, 5), linalg.pinv, T(5, 3)),
    cuda_gives(T(2, 3, 3), linalg.matrix_exp, T(2, 3, 3)),
    cuda_gives([T(4, 4, order="reversed"), T(3), T(3, 3)], linalg.svd, T(4, 3), driver="gesvdj"),
    cuda_gives([Complex(3), Complex(3, 3)], linalg.eig, T(3, 3)),
    cuda_gives([T(3, 2, strides=(1, 5)), T(2), Long(0), T(0)], linalg.lstsq, T(5, 3), T(5, 2)),
    cuda_rejects("other than `gels`", linalg.lstsq, T(5, 3), T(5, 2), driver="gelsd"),
)

test_fourier_transforms = run(
    agrees(aten._fft_r2c, T(2, 3, 4, order="reversed"), [0, 2], 0, False),
    agrees(aten._fft_c2c, Complex(2, 3, 4, order="reversed"), [], 0, True),
    rejects("Half", aten._fft_r2c, Half(8), [0], 0, True),
    cuda_gives(Complex(4, 3, order="reversed"), torch.fft.rfft, T(6, 3), dim=0),
    cuda_gives(Complex(6, 3, order="reversed"), torch.fft.rfft2, T(6, 4)),
    cuda_gives(T(2, 3, 6), torch.fft.irfft, Complex(2, 3, 4, order="reversed")),
    cuda_gives(Complex(2, 3, 4, 5, order=(1, 2, 3, 0)), torch.fft.fftn, Complex(2, 3, 4, 5)),
    cuda_gives(T(5, dtype=torch.complex32), aten._fft_r2c, Half(8), [0], 0, True),
    cuda_rejects("powers of two", aten._fft_r2c, Half(6), [0], 0, True),
)
