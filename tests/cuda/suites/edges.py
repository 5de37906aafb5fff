"""Calls that the tables' samples do not lead to: at a limit, across two GPUs, or just rare."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.parallel import comm

from tests.cuda import meter

N = 2**31 + 8
BF = torch.bfloat16


def empty(*sizes, dtype=torch.half, **options):
    return torch.empty(sizes, dtype=dtype, device="cuda", **options)


channels_last = partial(empty, memory_format=torch.channels_last)


def backward(result):
    result.backward(torch.empty_like(result))


LARGE = [
    lambda: empty(N).kthvalue(4),
    lambda: empty(N // 4, 4).kthvalue(2),
    lambda: empty(N, dtype=torch.uint8).unique(),
    lambda: empty(N, dtype=torch.uint8).unique_consecutive(),
    lambda: F.layer_norm(empty(N, 1), (1,)),
    lambda: F.rms_norm(empty(N, 1), (1,)),
    lambda: F.group_norm(empty(N, 1, 2), 1),
    lambda: backward(
        F.interpolate(empty(64, 1024, 2**14 + 1, requires_grad=True), scale_factor=2.0)
    ),
    lambda: backward(
        F.interpolate(channels_last(65, 128, 256, 256, requires_grad=True), scale_factor=2.0)
    ),
    lambda: backward(F.interpolate(empty(65, 128, 256, 256, requires_grad=True), scale_factor=2.0)),
    lambda: backward(
        F.interpolate(
            channels_last(65, 128, 256, 256, requires_grad=True), scale_factor=2.0, mode="bilinear"
        )
    ),
    lambda: backward(
        F.interpolate(
            empty(65, 128, 256, 256, requires_grad=True), scale_factor=2.0, mode="bilinear"
        )
    ),
    lambda: backward(
        F.interpolate(empty(9, 128, 64, 64, 64, requires_grad=True), scale_factor=2.0)
    ),
    lambda: backward(
        F.interpolate(
            empty(9, 128, 64, 64, 64, requires_grad=True), scale_factor=2.0, mode="trilinear"
        )
    ),
    lambda: backward(
        F.adaptive_avg_pool2d(channels_last(65, 128, 512, 512, requires_grad=True), 2)
    ),
    lambda: backward(F.adaptive_avg_pool2d(empty(65, 128, 512, 512, requires_grad=True), 2)),
    lambda: backward(F.avg_pool2d(empty(65, 128, 512, 512, requires_grad=True), 2)),
    lambda: backward(F.max_pool2d(channels_last(65, 128, 512, 512, requires_grad=True), 2)),
    lambda: F.conv3d(empty(130, 8, 128, 128, 128), empty(8, 1, 1, 1, 1), groups=8),
    lambda: F.conv3d(empty(65, 8, 128, 128, 128), empty(16, 1, 1, 1, 1), groups=8),
    lambda: F.conv2d(empty(50000, 8, 1, 3840), empty(16, 1, 1, 1), groups=8),
    lambda: F.conv2d(empty(50000, 8, 1, 3840, dtype=BF), empty(16, 1, 1, 1, dtype=BF), groups=8),
    lambda: F.conv2d(channels_last(50000, 8, 2, 1920), empty(16, 1, 1, 1), groups=8),
    lambda: F.conv2d(empty(50000, 8, 2, 1920), empty(16, 1, 3, 3), groups=8, padding=1),
    lambda: F.conv2d(empty(100000, 8, 1, 3840, dtype=BF), empty(8, 1, 1, 1, dtype=BF), groups=8),
    lambda: F.conv1d(empty(50000, 8, 3840, dtype=BF), empty(16, 1, 1, dtype=BF), groups=8),
    lambda: empty(N, 1) @ empty(1, 1),
    lambda: empty(N, 2) @ empty(2, 2),
    lambda: empty(2**31 - 1, 1) @ empty(1, 1),
    lambda: empty(N, 1, 2) @ empty(N, 2, 1),
    lambda: F.softmax(empty(N, 1), 0),
    lambda: F.softmax(empty(N, 1), 1),
    lambda: F.fractional_max_pool2d(empty(1, 65536, 8, 8), 2, output_size=3),
    lambda: F.interpolate(empty(1, 3, 4000, 4000), size=(32, 32), mode="bilinear", antialias=True),
    lambda: F.interpolate(empty(1, 3, 8000, 8000), size=(32, 32), mode="bicubic", antialias=True),
    lambda: torch.dot(empty(N), empty(N)),
    lambda: F.avg_pool2d(empty(65, 128, 512, 512), 3, 1, 1),
    lambda: F.fractional_max_pool2d(empty(65535, 1, 8, 8), 2, output_size=3),
    lambda: torch.multinomial(empty(2**24 + 1, dtype=torch.float), 1),
    lambda: F.interpolate(
        empty(1, 3, 5900, 5900, dtype=torch.float), size=(32, 32), mode="bilinear", antialias=True
    ),
    lambda: F.interpolate(
        empty(1, 3, 3000, 3000, dtype=torch.float), size=(32, 32), mode="bilinear", antialias=True
    ),
    lambda: F.interpolate(
        empty(1, 3, 2970, 2970, dtype=torch.float), size=(32, 32), mode="bilinear", antialias=True
    ),
]
# The last argument is on the second GPU.
ACROSS = [
    lambda x, index, scalar: x.__setitem__(index, scalar),
    lambda x, index, scalar: x.index_put_((index,), scalar, accumulate=True),
    lambda x, index, scalar: x.masked_fill(x > 0, scalar),
    lambda x, index, scalar: x.masked_fill_(x > 0, scalar),
    lambda x, index, scalar: torch.where(x > 0, x, scalar),
    lambda x, index, scalar: torch.where(scalar > 0, x, x),
    lambda x, index, scalar: torch.where(x > 0, scalar, x),
    lambda x, index, scalar: torch.where(x[0] > 0, x[0], scalar),
    lambda x, index, scalar: torch.where(scalar > 0, x[0], x[0]),
    lambda x, index, scalar: torch.where(x[0] > 0, scalar, x),
    lambda x, index, scalar: x[index.to(1)],
    lambda x, index, scalar: x.clamp(min=scalar),
    lambda x, index, scalar: x.fill_(scalar),
    lambda x, index, scalar: x.lerp(x, scalar),
    lambda x, index, scalar: torch.cuda.Stream(0).record_event().record(torch.cuda.Stream(1)),
    lambda x, index, scalar: torch.cuda.Stream(1).wait_event(torch.cuda.Stream(0).record_event()),
    lambda x, index, scalar: x.record_stream(torch.cuda.Stream(1)),
    lambda x, index, scalar: F.ctc_loss(
        x.new_zeros(4, 2, 3), scalar.long().expand(2, 1), [4, 4], [1, 1]
    ),
    lambda x, index, scalar: x.cpu().masked_fill(x.cpu() > 0, scalar),
    lambda x, index, scalar: x.__setitem__(index, scalar.repeat(2)),
]


def _pooled_without_batch():
    volume = empty(4, 4, 4, 6).permute(3, 0, 1, 2).requires_grad_()
    results = F.max_pool3d(volume, 2, return_indices=True)
    results += torch.autograd.grad(results[0], volume, torch.empty_like(results[0]))
    return [each.stride() for each in results]


def _multiplied(dtype):
    index = torch.zeros(2, dtype=torch.long, device="cuda")
    return empty(2, dtype=dtype).scatter_(0, index, empty(2, dtype=dtype), reduce="multiply").dtype


# Their results are compared as text.
RARE = [
    _pooled_without_batch,
    lambda: _multiplied(torch.int),
    lambda: _multiplied(torch.bool),
    lambda: _multiplied(torch.cfloat),
    lambda: [part.shape for part in comm.scatter(empty(4), (0, 1), (4, 0))],
    lambda: comm.scatter(empty(4), (0, 1), (2, 1, 1)),
    lambda: comm.scatter(empty(4), ()),
    lambda: comm.gather([empty(1), torch.empty(1, dtype=torch.half)]),
    lambda: (torch.cuda.Stream.priority_range(), torch.cuda.Stream().priority_range()),
    lambda: (empty(2).is_shared(), torch.UntypedStorage(3, device="cuda:1").nbytes()),
]


def _on_two_gpus(call):
    x, index = torch.ones(4, device="cuda:0"), torch.arange(2, device="cuda:0")
    return call(x, index, torch.ones((), device="cuda:1"))


def _answer(call, describe=lambda result: getattr(result, "device", None)):
    with meter.machine(), torch.autograd.set_multithreading_enabled(False):
        try:
            result = str(describe(call()))
        except RuntimeError as error:
            return [{"refusal": "forward", "_error": str(error)}]
    return [{"refusal": None, "results": [result]}]


def questions():
    def name(call):
        return f"line {call.__code__.co_firstlineno}"

    return {
        "large": {name(call): partial(_answer, call) for call in LARGE},
        "across": {name(call): partial(_answer, partial(_on_two_gpus, call)) for call in ACROSS},
        "rare": {name(call): partial(_answer, call, repr) for call in RARE},
    }
