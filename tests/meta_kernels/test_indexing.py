"""Indexing, joining and sorting: what OpInfo does not reach, and where CUDA differs."""

import random
from functools import partial

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

Bool = partial(T, dtype=torch.bool)
Int = partial(T, dtype=torch.int32)
Long = partial(T, dtype=torch.int64)
Image = partial(T, order="channels_last")


def shuffled(rng, sizes, **options):
    return T(*sizes, order=rng.sample(range(len(sizes)), len(sizes)), **options)


def random_layouts(seed):
    """Calls whose output strides follow from those of several inputs."""
    rng = random.Random(seed)
    sizes = [rng.randint(1, 4) for _ in range(rng.randint(2, 5))]
    dim = rng.randrange(len(sizes))
    shapes = [(), (3,), (1, 3), (2, 1), (2, 3)]
    indices = [
        rng.choice([None, shuffled(rng, rng.choice(shapes), dtype=torch.int64)]) for _ in sizes
    ]
    indices[dim] = shuffled(rng, rng.choice(shapes), dtype=torch.int64)
    tensor = Image(*sizes) if seed % 2 else shuffled(rng, sizes)
    return [
        agrees(aten.index, tensor, indices),
        agrees(aten.stack, [tensor, tensor], rng.randint(0, len(sizes))),
        agrees(aten.cat, [tensor, tensor], dim),
        agrees(aten.roll, tensor, [rng.randint(-3, 3), 1], [dim, 0]),
    ]


test_layouts = run(*(example for seed in range(30) for example in random_layouts(seed)))

test_indexing = run(
    agrees(aten._unsafe_index, T(4, 5), [None, Long(2, 3)]),
    agrees(aten._unsafe_index_put, T(4, 5), [Int(2)], T(5), True),
    agrees(aten._index_put_impl_, T(4, 5), [None, Long(2)], T(4, 1)),
    agrees(aten.index_put, Long(4, 5), [Bool(4)], T()),
    agrees(aten.unfold_backward, T(3, 2), [6], 0, 2, 2),
    rejects("out of bounds for storage", aten.as_strided, T(4), [2, 3], [3, 1]),
    rejects("too many indices", aten.index, T(4), [Long(2), Long(2)]),
    rejects("could not be broadcast together", aten.index, T(4, 4), [Long(2), Long(3)]),
    rejects("shape of the mask", aten.index, T(4, 5), [Bool(4, 4)]),
    rejects("used as indices must be", aten.index, T(4), [T(2)]),
    rejects("with size 0", aten.index, T(0, 2), [Long(2)]),
    rejects("cannot be broadcast to indexing result", aten.index_put, T(4, 5), [Long(2)], T(3, 5)),
    rejects("dtypes match", aten.index_put, T(4, 5), [Long(2)], Long(5)),
    cuda_gives(T(2, 5), aten.index, T(4, 5), [Long(2, cpu=True)]),
    cuda_rejects(
        "not implemented for 'Bool'", aten.scatter_reduce, Bool(3), 0, Long(3), Bool(3), "amax"
    ),
)

test_joining = run(
    agrees(aten.cat, [Image(2, 3, 4, 5), T(0)], 1),
    agrees(aten._stack, [T(2, 3), T(2, 3)], 1),
    agrees(aten._chunk_cat, [T(2, 5, 3), T(2, 4)], 1, 2),
    agrees(aten._jagged_to_padded_dense_forward, T(5, 3), [torch.tensor([0, 2, 5])], [4]),
    agrees(aten._padded_dense_to_jagged_forward, T(2, 4, 3), [torch.tensor([0, 2, 5])]),
    cuda_gives(T(5, 3), aten._padded_dense_to_jagged_forward, T(2, 4, 3), [Long(3)], 5),
    cuda_gives(T(2, 3, 4, 5), aten.roll, Image(2, 3, 4, 5), [1], [2]),
)

test_sorting = run(
    agrees(aten.bucketize.Scalar, 1.5, T(4)),
    agrees(aten.searchsorted.Scalar, T(4), 1.5, out_int32=True),
    rejects("not implemented for 'Long'", aten.histc, Long(5)),
    cuda_rejects("from the 'CUDA' backend", aten.histogram, T(5), 3),
    cuda_gives(Long(100), aten.histc, Long(5)),
    cuda_rejects("not implemented for 'Half'", aten.histc, T(5, dtype=torch.float16)),
)
