"""Single operators, forward and backward, at the sizes that models use.

OpInfo's samples are too small for the kernels that sort in global memory or reduce across blocks.
"""

from collections import defaultdict
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.cuda.meter import SIDE
from tests.cuda.questions import answer_call, label_of
from tests.meta_kernels.examples import Example, T

X = partial(T, grad=True)
Half = partial(X, dtype=torch.bfloat16)
Nhwc = partial(Half, order="channels_last")
Transposed = partial(X, order="reversed")
Long = partial(T, dtype=torch.int64)
Int = partial(T, dtype=torch.int32)
Mask = partial(T, dtype=torch.bool)  # all true, so an assumed count is the real one
Heads = partial(Half, order=[0, 2, 1, 3])


def attention(backend, *args, **kwargs):
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return F.scaled_dot_product_attention(*args, **kwargs)


def index(x, *indices):
    return x[tuple(slice(None) if each is None else each for each in indices)]


def assign(x, indices, value):
    x = x.clone()
    x[indices] = value
    return x


def rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight)


def randperm(count):
    return torch.randperm(count, device="cuda")


def grouped_mm(tokens, weights):
    ends = torch.arange(1, len(weights) + 1, dtype=torch.int32, device="cuda")
    return torch._grouped_mm(tokens, weights, ends * (len(tokens) // len(weights)))


def _sorting(add):
    for sizes in [(100,), (5000,), (100_000,), (3_000_000,), (64, 4096), (64, 5000), (200, 32000)]:
        for kind in (X, Half, Long, Int):
            add(torch.sort, kind(*sizes))
    for x in (X(4, 2_000_000), X(8192, 64), Transposed(64, 8192), X(3, 8192, 5)):
        add(torch.sort, x, dim=1)
        add(torch.sort, x, dim=0, stable=True)
    for sizes in [(1, 128256), (8, 32000), (256, 128256), (8192, 64), (5_000_000,), (512, 2000)]:
        for k in (2, 50, 5000):
            if k < sizes[-1]:
                add(torch.topk, X(*sizes), k)
    add(torch.topk, Half(64, 50000), 50, sorted=False)
    add(torch.topk, Transposed(64, 50000), 50)
    for x in (X(1_000_000), X(64, 8192), Transposed(64, 8192)):
        add(torch.median, x)
        add(torch.median, x, -1)
        add(torch.kthvalue, x, 7)
        add(torch.quantile, x, 0.5, -1)
        add(torch.multinomial, x, 1)
        add(torch.multinomial, x, 16, True)
        add(torch.multinomial, x, 16)
    for count in (1000, 100_000, 5_000_000):
        add(randperm, count)
        add(torch.isin, Long(count), Long(8))
    add(torch.searchsorted, T(100_000), T(512, 512, order="reversed"))


def _reductions(add):
    shapes = [(10_000_000,), (4096, 4096), (32768, 768), (16, 128256), (64, 256, 56, 56)]
    for sizes in shapes:
        for dim in dict.fromkeys([None, 0, len(sizes) - 1, (0, 2, 3) if len(sizes) == 4 else 0]):
            add(torch.sum, Half(*sizes), dim)
            add(torch.mean, X(*sizes), dim)
            add(torch.var, X(*sizes), dim)
            add(torch.linalg.vector_norm, Half(*sizes), 2, dim)
            add(torch.any, Mask(*sizes), dim)
            add(torch.sum, Mask(*sizes), dim)
            add(torch.amax, T(*sizes), dim or ())
            if not isinstance(dim, tuple):
                add(torch.argmax, T(*sizes), dim)
        add(torch.max, X(*sizes), 0)
        add(torch.aminmax, T(*sizes))
        add(torch.sum, Half(*sizes), dtype=torch.float32)
        add(torch.count_nonzero, T(*sizes))
        add(torch.logsumexp, X(*sizes), -1)
        for kind in (X, Half, Long, Mask):
            add(torch.cumsum, kind(*sizes), -1)
    add(torch.sum, Nhwc(64, 256, 56, 56), (0, 2, 3))
    add(torch.mean, Nhwc(64, 256, 56, 56), (2, 3))
    add(torch.sum, T(64, 512, 768, strides=(0, 0, 1)), (0, 1))
    add(torch.cumsum, Transposed(512, 4096), 0)
    add(torch._foreach_norm, [T(4096, 4096), T(768), T(3072, 768)])
    add(torch._foreach_max, [T(4096, 4096), T(768)])
    for softmax in (torch.softmax, torch.log_softmax):
        add(softmax, Half(4096, 32000), -1)
        add(softmax, Half(4096, 32000), -1, dtype=torch.float32)
        add(softmax, Nhwc(8, 21, 256, 256), 1)


def _indexing(add):
    for count in (512, 3072, 4096, 100_000, 2_000_000):
        add(F.embedding, Long(count), X(50000, 64))
        add(F.embedding, Int(count), Half(1000, 64))
        add(index, X(50000, 64), Long(count))
        add(torch.index_select, X(50000, 64), 0, Long(count))
        add(torch.index_put, X(50000, 64), [Long(count)], X(count, 64), accumulate=True)
    add(F.embedding, Long(64, 512, order="reversed"), X(50000, 768), scale_grad_by_freq=True)
    for mode in ("sum", "mean", "max"):
        add(F.embedding_bag, Long(4096, 50), X(200_000, 64), mode=mode)
        add(F.embedding_bag, Int(100_000), Half(1000, 64), Int(512), mode=mode)
    add(index, X(64, 512, 256), None, Long(128))
    add(index, X(64, 512, 256), Long(64), Long(64))
    add(index, X(64, 512, 256), Long(64, 1), None, Int(32))
    add(index, Half(64, 512, 256), Long(8, 128, cpu=True))
    add(torch.gather, X(4096, 32000), 1, Long(4096, 1))
    add(torch.scatter_add, X(50000, 64), 0, Long(400_000, 64), X(400_000, 64))
    add(torch.scatter_reduce, X(50000, 64), 0, Long(400_000, 64), X(400_000, 64), "mean")
    add(torch.index_add, X(50000, 64), 0, Long(400_000), X(400_000, 64))
    for mask in (Mask(64, 512), Mask(64, 512, 256), Mask(64, 512, cpu=True)):
        add(index, X(64, 512, 256), mask)
        add(assign, X(64, 512, 256), mask, 1.0)
    add(assign, X(50000, 64), Long(4096), 1.0)
    add(torch.masked_scatter, X(8, 1024, 1024), Mask(8, 1024, 1), X(8192, 1024))
    add(torch.masked_select, X(1024, 1024), Mask(1024, 1024))
    for sizes in [(1000,), (4_000_000,), (512, 4096)]:
        add(torch.nonzero, Mask(*sizes))
        add(torch.histc, T(*sizes), 64, 0, 1)
    add(torch.repeat_interleave, X(4096, 512), Long(4096, fill=2), 0, output_size=8192)
    add(torch.repeat_interleave, Half(8, 8, 1024, 128), 4, 1)
    add(F.one_hot, Long(8192), 1000)
    add(torch.roll, X(64, 56, 56, 96), (3, 3), (1, 2))


def _layers(add):
    for x in (
        Half(32, 512, 768),
        X(8, 64, 96),
        X(64, 3136, 96),
        Half(32, 512, 768, order=[0, 2, 1]),
    ):
        weight = X(x.sizes[-1], dtype=x.dtype)
        add(F.layer_norm, x, weight.sizes, weight, weight)
        add(rms_norm, x, weight)
        add(F.linear, x, X(1024, x.sizes[-1], dtype=x.dtype), X(1024, dtype=x.dtype))
        add(F.dropout, x, 0.1)
    add(torch.bmm, Half(96, 512, 64, strides=(64, 6144, 1)), Half(96, 64, 512))
    add(torch.matmul, Heads(8, 12, 512, 64), Heads(8, 12, 64, 512))
    add(torch.mm, X(512, 512, strides=(2048, 2)), X(512, 512))
    add(torch.mv, X(4096, 4096), X(4096))
    add(torch.cdist, X(4096, 128), X(2048, 128))
    add(torch.cdist, X(512, 128), X(256, 128), 1.0)
    add(grouped_mm, Half(8192, 1024), Half(8, 1024, 2048))
    for kind in (X, Half, Nhwc):
        x = kind(32, 64, 56, 56)
        like = partial(X, dtype=x.dtype)
        add(F.conv2d, x, kind(128, 64, 3, 3), like(128))
        add(F.conv2d, x, like(64, 1, 7, 7), like(64), padding=3, groups=64)
        add(F.conv2d, like(32, 64, 56, 56), kind(128, 64, 1, 1), stride=2)
        add(F.conv_transpose2d, x, like(64, 32, 2, 2), like(32), stride=2)
        add(F.conv1d, like(32, 256, 1000, order=[0, 2, 1]), like(256, 1, 4), groups=256)
        add(F.conv3d, kind(4, 16, 16, 56, 56), like(32, 16, 3, 3, 3))
        for training in (True, False):
            add(F.batch_norm, x, T(64), T(64), X(64), X(64), training)
            add(F.batch_norm, like(8192, 512), T(512), T(512), X(512), X(512), training)
        add(F.group_norm, x, 32, like(64), like(64))
        add(F.instance_norm, x)
        add(F.max_pool2d, x, 3, 2)
        add(F.avg_pool2d, x, 2)
        add(F.adaptive_avg_pool2d, x, 7)
        add(F.max_pool3d, kind(4, 16, 16, 56, 56), 2)
        for mode in ("nearest", "bilinear", "bicubic"):
            add(F.interpolate, x, scale_factor=2, mode=mode)
            add(F.interpolate, kind(8, 3, 128, 128), scale_factor=2, mode=mode)
        for mode in ("reflect", "replicate", "circular"):
            add(F.pad, x, (1, 1, 1, 1), mode)
        add(F.pixel_shuffle, x, 2)
        add(F.unfold, x, 3)
        add(F.prelu, x, like(64))
        add(F.cross_entropy, x, Long(32, 56, 56))
        for loss in (F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits):
            add(loss, x, like(32, 64, 56, 56, grad=False))
    add(F.grid_sample, X(8, 64, 56, 56), X(8, 56, 56, 2), align_corners=False)
    add(F.cross_entropy, X(4096, 32000), Long(4096), label_smoothing=0.1)
    add(F.binary_cross_entropy, X(4096, 1000), T(4096, 1000))
    add(F.ctc_loss, X(500, 32, 64), Long(32, 50, fill=1), [500] * 32, [50] * 32)


def _attention(add):
    for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"):
        for sizes in [(8, 12, 1024, 64), (1, 32, 4096, 128), (64, 12, 197, 64), (2, 8, 333, 40)]:
            add(attention, backend, *(Heads(*sizes) for _ in "qkv"))
            add(attention, backend, *(Half(*sizes) for _ in "qkv"), is_causal=True)
        q, k, v = Heads(2, 32, 1024, 64), Heads(2, 8, 1024, 64), Heads(2, 8, 1024, 64)
        add(attention, backend, q, k, v, enable_gqa=True)
        add(attention, backend, k, k, v, Mask(2, 1, 1024, 1024))
        add(attention, backend, k, k, v, Half(1, 8, 1024, 1024))
        add(attention, backend, k, k, v, dropout_p=0.125)
        add(attention, backend, *(Heads(2, 8, 512, 256) for _ in "qkv"))
        add(attention, backend, *(X(16, 8, 512, 64) for _ in "qkv"))
        for batch, heads, keys in [(1, 8, 8192), (32, 32, 512), (4, 8, 2000)]:
            cache = Half(batch, heads, keys, 128, grad=False)
            add(
                attention,
                backend,
                Half(batch, 32, 1, 128, grad=False),
                cache,
                cache,
                enable_gqa=True,
            )


def _transforms(add):
    for function in (torch.fft.rfft, torch.fft.fft, torch.fft.irfft, torch.fft.rfft2):
        add(function, X(64, 64, 1024))
        add(function, Transposed(64, 60, 1000))
    add(torch.fft.fftn, X(8, 32, 64, 64, dtype=torch.complex64))
    add(torch.fft.irfft2, X(8, 32, 64, 33, dtype=torch.complex64))


def questions():
    found = defaultdict(dict)

    def add(function, *args, **kwargs):
        example = Example(function, args, kwargs, "cuda")
        label = label_of(example.call())
        found[function.__name__][label] = lambda: answer_call(
            example.call(with_values=SIDE == "gpu")
        )

    for family in (_sorting, _reductions, _indexing, _layers, _attention, _transforms):
        family(add)
    return found
