"""Neural-network operators on random sizes, layouts and dtypes, against the real CPU kernels.

OpInfo's samples have few sizes of one and give all their tensors the same layout, which is where
these kernels differ most.
"""

import random

import pytest
import torch
from torch.nn import functional as F

from tests.conformance.outcome import difference
from tests.meta_kernels.examples import Example, T, aten

DRAWS = 25
DTYPES = [torch.float32] * 4 + [torch.bfloat16, torch.float16, torch.float64, torch.int64]


class Draw(random.Random):
    """Makes the arguments of one call."""

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.choice(DTYPES)

    def coin(self):
        return self.random() < 0.5

    def sizes(self, count, least=1, most=4):
        return [self.randint(least, most) for _ in range(count)]

    def tensor(self, *sizes, dtype=None, grad=True, **options):
        dtype, dims = dtype or self.dtype, list(range(len(sizes)))
        channels_last = dims[:1] + dims[2:] + dims[1:2]
        order = self.choice([dims, channels_last, channels_last, self.sample(dims, len(dims))])
        gap = self.choice([1, 1, 1, 2])
        strides = [gap * stride for stride in T(*sizes, order=order).strides]
        grad = grad and dtype.is_floating_point
        return T(*sizes, dtype=dtype, strides=strides, grad=grad, **options)

    def image(self, rank):
        batch = self.choice([[], [0], [1], [1], [2], [2], [2]])
        return self.tensor(*batch, *self.sizes(1), *self.sizes(rank, most=6))

    def maybe(self, *sizes, **options):
        return self.tensor(*sizes, **options) if self.coin() else None

    def labels(self, *sizes):
        return self.tensor(*sizes, dtype=torch.int64)

    def parameter_dtype(self):
        return self.choice([self.dtype, self.dtype, torch.float32])


def convolution(d):
    rank, groups, transposed = d.randint(1, 3), d.randint(1, 2), d.coin()
    ins, outs = d.sizes(2, most=2)
    padding = d.sizes(rank, 0, 1)
    # Whether an empty result is an error depends on the processor.
    extents = [d.randint(1 + 2 * pad * transposed, 5) for pad in padding]
    x = d.tensor(d.choice([0, 1, 1, 2, 2, 2]), ins * groups, *extents)
    channels = (ins * groups, outs) if transposed else (outs * groups, ins)
    weight, bias = d.tensor(*channels, *d.sizes(rank, most=2)), d.maybe(outs * groups)
    window = d.sizes(rank, most=2), padding, d.sizes(rank, most=d.randint(1, 2))
    extra = d.sizes(rank, 0, int(transposed and d.coin()))
    return aten.convolution, x, weight, bias, *window, transposed, extra, groups


def batch_norm(d):
    x, dtype = d.tensor(*d.sizes(d.randint(2, 5), most=3)), d.parameter_dtype()
    affine = [d.maybe(x.sizes[1], dtype=dtype) for _ in range(2)]
    running = [d.tensor(x.sizes[1], dtype=dtype, grad=False) for _ in range(2)]
    return aten.native_batch_norm, x, *affine, *running, d.coin(), 0.1, 1e-5


def layer_norm(d):
    x, dtype = d.image(d.randint(1, 3)), d.parameter_dtype()
    last = x.sizes[-d.randint(1, 2) :]
    weight = d.maybe(*last, dtype=dtype)
    return aten.native_layer_norm, x, last, weight, weight and d.maybe(*last, dtype=dtype), 1e-5


def group_norm(d):
    x, dtype = d.tensor(*d.sizes(d.randint(2, 5))), d.parameter_dtype()
    affine = [d.tensor(x.sizes[1], dtype=dtype) for _ in range(2 * d.coin())]
    return torch.group_norm, x, d.randint(1, 2), *affine


def weight_norm(d):
    v = d.tensor(*d.sizes(3))
    return torch._weight_norm, v, d.tensor(v.sizes[0], 1, 1), 0


def sliding_pool(d):
    rank = d.randint(2, 3)
    window = d.sizes(rank, most=3), d.sizes(rank, most=3), d.sizes(rank, 0, int(d.coin()))
    if d.coin():
        return getattr(aten, f"avg_pool{rank}d"), d.image(rank), *window, d.coin()
    pool = getattr(aten, f"max_pool{rank}d_with_indices")
    return pool, d.image(rank), *window, d.sizes(rank, most=2), d.coin()


def adaptive_pool(d):
    rank = d.randint(2, 3)
    pool = getattr(aten, d.choice([f"_adaptive_avg_pool{rank}d", f"adaptive_max_pool{rank}d"]))
    return pool, d.image(rank), d.sizes(rank)


def fractional_pool(d):
    rank = d.randint(2, 3)
    x = d.tensor(*d.sizes(2), *d.sizes(rank, 2, 6))
    samples = d.tensor(*x.sizes[:2], rank, grad=False)
    pool = getattr(aten, f"fractional_max_pool{rank}d")
    return pool, x, d.sizes(rank, most=2), d.sizes(rank, most=2), samples


def unpool(d):
    rank = d.randint(2, 3)
    x, window = d.image(rank), [[1] * 3, [0] * 3] * (rank == 3)
    return getattr(aten, f"max_unpool{rank}d"), x, d.labels(*x.sizes), d.sizes(rank), *window


def interpolate(d):
    rank = d.randint(1, 3)
    modes = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = d.choice([*modes, "nearest", "nearest-exact"])
    d.dtype = torch.uint8 if d.dtype == torch.int64 else d.dtype
    antialias = mode.startswith("bi") and d.coin()
    x = d.tensor(*d.sizes(rank + 2))
    return F.interpolate, x, d.sizes(rank), None, mode, None, None, antialias


def pad(d):
    rank = d.randint(1, 3)
    name = d.choice(["constant_pad_nd", f"reflection_pad{rank}d", f"replication_pad{rank}d"])
    return getattr(aten, name), d.image(rank), d.sizes(2 * rank, -d.coin(), 1)


def grid_sample(d):
    rank = d.randint(2, 3)
    x = d.tensor(*d.sizes(rank + 2))
    return torch.grid_sampler, x, d.tensor(x.sizes[0], *d.sizes(rank), rank), 0, 0, d.coin()


def shuffle(d):
    x = d.tensor(*d.sizes(d.randint(0, 2), 0, 2), *[d.choice([1, 2, 4, 4]) for _ in range(3)])
    return d.choice([F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle]), x, d.randint(1, 2)


def unfold(d):
    return aten.im2col, d.image(2), *(d.sizes(2, least, 2) for least in (1, 1, 0, 1))


def embedding_bag(d):
    weight, count, mode = d.tensor(*d.sizes(2)), d.randint(1, 5), d.randint(0, 2)
    indices, offsets = d.labels(count), d.labels(d.randint(2, 3))
    scales = d.maybe(count) if mode == 0 else None
    weight.grad = weight.grad and d.coin()
    options = False, mode, False, scales, d.coin(), d.choice([None, 0])
    return torch.embedding_bag, weight, indices, offsets, *options


def elementwise_loss(d):
    losses = "mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy"
    name, sizes = d.choice(losses.split()), d.sizes(d.randint(0, 4), most=3)
    weight = [d.maybe(*sizes, grad=False)] * (name == "binary_cross_entropy")
    target = d.tensor(*sizes, dtype=d.parameter_dtype(), grad=not weight)
    return getattr(aten, name), d.tensor(*sizes), target, *weight, d.randint(0, 2)


def class_loss(d):
    x = d.tensor(*d.sizes(d.randint(1, 4)))
    if d.coin() or len(x.sizes) > 2:
        labels = d.labels(*x.sizes[:1], *x.sizes[2:]) if len(x.sizes) > 1 else d.labels()
        return aten.nll_loss_nd, x, labels, None, d.randint(0, 2)
    if d.coin():
        return aten.multilabel_margin_loss, x, d.labels(*x.sizes), d.randint(0, 2)
    labels = d.labels(*(x.sizes[:-1] or [1] * d.coin()))
    return aten.multi_margin_loss, x, labels, 1, 1, None, d.randint(0, 2)


def distance(d):
    if d.coin():
        return torch.pdist, d.tensor(*d.sizes(2, least=2))
    batch, features = d.sizes(d.randint(0, 2), most=2), d.randint(0, 3)
    x1, x2 = d.tensor(*batch, d.randint(0, 3), features), d.tensor(d.randint(0, 3), features)
    return torch.cdist, x1, x2, d.choice([1.0, 2.0])


def attention(d):
    batch, heads, queries, keys, features = d.sizes(5, most=3)
    batch, repeat = [batch] * (d.random() < 0.8), d.randint(1, 2)

    def tensor(*sizes):
        order = [*d.sample(range(len(sizes) - 1), len(sizes) - 1), len(sizes) - 1]
        return T(*sizes, dtype=d.dtype, order=order, grad=d.dtype.is_floating_point)

    def attend(*inputs, enable_gqa=d.coin()):  # noqa: B008
        choice = torch._fused_sdp_choice(*inputs, enable_gqa=enable_gqa)
        return F.scaled_dot_product_attention(*inputs, enable_gqa=enable_gqa), torch.empty(choice)

    key, value = (tensor(*batch, heads, keys, features) for _ in range(2))
    mask = d.maybe(*[1] * d.randint(0, 1 + len(batch)), queries, keys, grad=False)
    return attend, tensor(*batch, heads * repeat, queries, features), key, value, mask


def lstm_layer(d):
    steps, batch, features, hidden = d.sizes(2, most=40) + d.sizes(2, most=70)
    shapes = [(steps, batch, features), (4 * hidden, features), (4 * hidden, hidden)]
    shapes += [(4 * hidden,)] * 2 + [(batch, hidden)] * 2
    options = False, [], 2, hidden, 1, True, False, False, True
    return aten.mkldnn_rnn_layer, *(T(*shape, grad=True) for shape in shapes), *options


FAMILIES = [
    *(convolution, batch_norm, layer_norm, group_norm, weight_norm, sliding_pool, adaptive_pool),
    *(fractional_pool, unpool, interpolate, pad, grid_sample, shuffle, unfold, embedding_bag),
    *(elementwise_loss, class_loss, distance, attention, lstm_layer),
]


def disagreements(family, draws):
    accepted = 0
    for seed in range(draws):
        function, *args = family(Draw(seed))
        example = Example(function, tuple(args), {}, "cpu")
        real = example.real()
        accepted += not real.failed_in
        for found in {difference(real, fake) for fake in example.fakes()} - {None}:
            yield f"seed {seed}: {function}({example.call().arguments()}): {found}"
    assert accepted > draws // 4, "too few of the calls are valid"


@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_the_cpu(family):
    assert list(disagreements(family, DRAWS)) == []
