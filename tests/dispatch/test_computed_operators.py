"""Under `compute_values`, CUDA's own operators agree with plain formulas on the real CPU."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close

from fake_tensor import FakeTensorMode, UnknownValueError

aten = torch.ops.aten
HALF, BFLOAT, FLOAT8 = torch.float16, torch.bfloat16, torch.float8_e4m3fn
TOLERANCES = {torch.float32: 1e-4, HALF: 4e-3, BFLOAT: 3e-2}
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
FLASH, EFFICIENT, CUDNN = BACKENDS


@pytest.fixture(autouse=True)
def computing(request):
    with FakeTensorMode(compute_values=True, gpu=getattr(request, "param", "H100")):
        torch.manual_seed(0)
        yield


def randn(*shapes):
    return [torch.randn(shape) for shape in shapes]


def close(results, expected, dtype=torch.float32):
    """To the precision of `dtype`, relative to the largest element."""
    for result, wanted in zip(results, expected, strict=True):
        tolerance = TOLERANCES[dtype] * max(wanted.abs().nan_to_num(0, 0).max().item(), 0.01)
        assert_close(result.cpu().double(), wanted.cpu().double(), rtol=0, atol=tolerance)


def with_gradients(results, leaves):
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    weights = [(torch.arange(r.numel()) % 7 - 2).view(r.shape).to(r) for r in results]
    return results + list(torch.autograd.grad(results, leaves, weights))


def agrees(function, inputs, dtype=torch.float32, *, reference=None):
    """Forward and backward on cuda, against `reference` or itself in double on the CPU."""
    on_gpu = [each.to("cuda", dtype).requires_grad_() for each in inputs]
    on_cpu = [each.to(dtype).double().requires_grad_() for each in inputs]
    expected = with_gradients((reference or function)(*on_cpu), on_cpu)
    close(with_gradients(function(*on_gpu), on_gpu), expected, dtype)


# Attention


def scores_of(q, k, bias=0, seen=None):
    scores = q @ k.repeat_interleave(q.size(-3) // k.size(-3), -3).mT / q.size(-1) ** 0.5 + bias
    return scores if seen is None else scores.masked_fill(~seen, -math.inf)


def attend(q, k, v, bias=0, seen=None):
    return scores_of(q, k, bias, seen).softmax(-1) @ v.repeat_interleave(
        q.size(-3) // v.size(-3), -3
    )


def band(queries, keys, before, after):
    """Who sees whom, around the diagonal that ends at the last key."""
    return torch.ones(queries, keys).tril(keys - queries + after).triu(keys - queries - before) > 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("causal", [False, True])
def test_attention(backend, causal):
    seen = band(9, 9, 9, 0) if causal else None
    with sdpa_kernel(backend):
        agrees(
            lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=causal),
            randn(*[(2, 2, 9, 16)] * 3),
            HALF,
            reference=lambda *qkv: attend(*qkv, seen=seen),
        )


@pytest.mark.parametrize("backend", [FLASH, CUDNN])
def test_attention_with_grouped_queries(backend):
    inputs = randn((2, 4, 5, 16), (2, 2, 7, 16), (2, 2, 7, 16))
    with sdpa_kernel(backend):

        def grouped(*qkv):
            return F.scaled_dot_product_attention(*qkv, enable_gqa=True)

        agrees(grouped, inputs, BFLOAT, reference=attend)


@pytest.mark.parametrize("value_size", [16, 8])
def test_attention_gives_the_gradient_of_a_mask(value_size):
    inputs = randn((2, 2, 5, 16), (2, 2, 7, 16), (2, 2, 7, value_size), (2, 1, 5, 7))
    with sdpa_kernel(EFFICIENT):
        agrees(F.scaled_dot_product_attention, inputs, reference=attend)


@pytest.mark.parametrize("value_size", [16, 8])
def test_a_query_that_sees_no_key_gets_zeros(value_size):
    seen = torch.ones(5, 7).tril(-1) > 0
    inputs = randn((1, 2, 5, 16), (1, 2, 7, 16), (1, 2, 7, value_size))
    with sdpa_kernel(EFFICIENT):
        agrees(
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, seen.cuda()),
            inputs,
            reference=lambda q, k, v: F.pad(attend(q[:, :, 1:], k, v, 0, seen[1:]), (0, 0, 1, 0)),
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention_drops_the_same_weights_in_backward(backend):
    def dropping(q, k, v):
        torch.cuda.manual_seed(1)
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)

    inputs = randn((2, 4, 16, 16), (2, 4, 16, 16), (2, 4, 16, 16))
    zeros = torch.zeros(2, 4, 16, 16, dtype=HALF, device="cuda")
    kept = dropping(zeros, zeros, zeros + torch.eye(16).to(zeros)).cpu() > 0
    assert 0.7 < kept.float().mean() < 0.8

    def reference(q, k, v):
        return (scores_of(q, k).softmax(-1) * kept / 0.75) @ v

    agrees(dropping, inputs, HALF, reference=reference)


def test_the_logsumexp_of_each_kernel():
    q, k, v = (each.half() for each in randn((2, 2, 5, 16), (2, 2, 7, 16), (2, 2, 7, 16)))
    qkv, expected = (q.cuda(), k.cuda(), v.cuda()), scores_of(q.double(), k.double()).logsumexp(-1)
    results = [
        aten._scaled_dot_product_flash_attention(*qkv)[1],
        aten._scaled_dot_product_efficient_attention(*qkv, None, True)[1][..., :5],
        aten._scaled_dot_product_cudnn_attention(*qkv, None, True)[1][..., 0],
    ]
    close(results, [expected] * 3)


def packed_flash(q, k, v, starts_q, starts_k):
    return aten._flash_attention_forward(
        q, k, v, starts_q, starts_k, 5, 6, 0.0, True, False, window_size_left=2
    )[0]


def packed_efficient(q, k, v, starts_q, starts_k):
    return aten._efficient_attention_forward(
        q[None], k[None], v[None], None, starts_q, starts_k, 5, 6, 0.0, 2, True, window_size=3
    )[0][0]


@pytest.mark.parametrize("kernel", [packed_flash, packed_efficient])
def test_packed_sequences_with_a_causal_window(kernel):
    def one_by_one(q, k, v):
        parts = zip(
            *(t.transpose(0, 1).split(n, 1) for t, n in [(q, [3, 5]), (k, [4, 6]), (v, [4, 6])]),
            strict=True,
        )
        each = [attend(q, k, v, seen=band(q.size(1), k.size(1), 2, 0)) for q, k, v in parts]
        return torch.cat(each, 1).transpose(0, 1)

    starts = torch.tensor([[0, 3, 8], [0, 4, 10]], dtype=torch.int32, device="cuda")
    inputs = randn((8, 2, 16), (10, 2, 16), (10, 2, 16))
    agrees(lambda *qkv: kernel(*qkv, *starts), inputs, HALF, reference=one_by_one)


def test_keys_in_pages():
    q, k, v = (each.half() for each in randn((2, 2, 16), (3, 4, 2, 16), (3, 4, 2, 16)))

    def ints(values):
        return torch.tensor(values, dtype=torch.int32, device="cuda")

    out = torch.empty_like(q, device="cuda")
    aten._flash_attention_forward_no_dropout_inplace(
        out, q.cuda(), k.cuda(), v.cuda(), ints([0, 1, 2]), None, 1, 6, 0.0, False, False,
        seqused_k=ints([6, 3]), block_table=ints([[2, 0], [1, 0]]),
    )  # fmt: skip
    for number, (pages, used) in enumerate([([2, 0], 6), ([1], 3)]):
        keys, values = (t[pages].flatten(0, 1)[:used].transpose(0, 1).double() for t in (k, v))
        close([out[number]], [attend(q[number, :, None].double(), keys, values)[:, 0]], HALF)


# Recurrent networks


def run_network(network, sequences, packed):
    leaves = [each.to(network.weight_ih_l0, copy=True).requires_grad_() for each in sequences]
    given = pack_sequence(leaves) if packed else torch.stack([each[:2] for each in leaves])
    output, states = network(given)
    results = [output.data if packed else output, *(states if network.mode == "LSTM" else [states])]
    return with_gradients(results, [*leaves, *network.parameters()])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "kind, options",
    [
        (nn.LSTM, {"batch_first": True}),
        (nn.LSTM, {"proj_size": 3, "bidirectional": True}),
        (nn.LSTM, {"proj_size": 3, "bias": False}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True, "batch_first": True}),
    ],
)
def test_cudnn_networks(kind, options, packed):
    network, sequences = kind(4, 5, num_layers=2, **options), randn((5, 4), (3, 4), (2, 4))
    results = run_network(copy.deepcopy(network).cuda(), sequences, packed)
    close(results, run_network(network.double(), sequences, packed))


def test_a_network_drops_the_same_units_in_backward():
    network = nn.GRU(3, 8, num_layers=2, dropout=0.5).double().cuda()
    x = torch.randn(3, 2, 3, dtype=torch.double, device="cuda", requires_grad=True)

    def seeded(x):
        torch.cuda.manual_seed(1)
        return network(x)[0]

    assert not torch.equal(seeded(x), network(x)[0])
    assert torch.autograd.gradcheck(seeded, x, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, HALF])
def test_fused_cells(dtype):
    def lstm(x, h, c, *weights):
        return torch.lstm_cell(x, (h, c), *weights)

    agrees(lstm, randn((2, 3), (2, 4), (2, 4), (16, 3), (16, 4), 16, 16), dtype)
    agrees(lambda *all: lstm(*all)[1], randn((2, 3), (2, 4), (2, 4), (16, 3), (16, 4)), dtype)
    agrees(torch.gru_cell, randn((2, 3), (2, 4), (12, 3), (12, 4), 12, 12), dtype)


# Normalization


@pytest.mark.parametrize("cudnn", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_and_its_running_statistics(training, cudnn):
    statistics = []

    def normalize(x, weight, bias):
        statistics.append([torch.full_like(weight, 0.5), torch.full_like(weight, 2)])
        return F.batch_norm(x, *statistics[-1], weight, bias, training)

    with torch.backends.cudnn.flags(enabled=cudnn):
        agrees(normalize, randn((4, 3, 5, 5), 3, 3), torch.float32 if cudnn else HALF)
    close(statistics[1], statistics[0], HALF)


def test_the_steps_of_sync_batch_norm_make_one_batch_norm():
    whole = [each.requires_grad_() for each in randn((6, 3, 4), 3, 3)]
    running, grad = [torch.zeros(3), torch.ones(3)], torch.randn(6, 3, 4)
    running_on_gpu = [each.cuda() for each in running]
    expected = F.batch_norm(whole[0], *running, *whole[1:], training=True)

    x, weight, bias = (each.detach().cuda() for each in whole)
    ranks, grads, counts = x.split([2, 4]), grad.cuda().split([2, 4]), x.new_tensor([8, 16])
    local = map(torch.stack, zip(*(torch.batch_norm_stats(r, 1e-5) for r in ranks), strict=True))
    shared = torch.batch_norm_gather_stats_with_counts(
        x, *local, *running_on_gpu, 0.1, 1e-5, counts
    )
    output = torch.batch_norm_elemt(x, weight, bias, *shared, 1e-5)
    sums = [
        torch.batch_norm_backward_reduce(g, r, *shared, weight, True, True, True)
        for g, r in zip(grads, ranks, strict=True)
    ]
    sums = [first + second for first, second in zip(*sums, strict=True)]
    of_x = torch.batch_norm_backward_elemt(grad.cuda(), x, *shared, weight, *sums[:2], counts.int())
    close(
        [output, *running_on_gpu, of_x, *sums[2:]],
        [expected, *running, *torch.autograd.grad(expected, whole, grad)],
    )


def test_statistics_of_half_precision_rows_have_the_precision_of_float32():
    x = (torch.randn(3, 64) + 5).bfloat16()
    _, mean, rstd = torch.native_layer_norm(x.cuda(), [64], None, None, 0.0)
    close([mean[:, 0], rstd[:, 0]], [x.double().mean(1), 1 / x.double().std(1, correction=0)])


# Layers that have one formula on both devices

BAGS = torch.tensor([1, 2, 2, 0, 4, 1, 3]), torch.tensor([0, 3, 3, 7])


def bags(weight, scales=None, **options):
    indices, offsets = (each.to(weight.device) for each in BAGS)
    options |= {"per_sample_weights": scales, "include_last_offset": True}
    return F.embedding_bag(indices, weight, offsets, **options)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


LAYERS = {
    "rms_norm": (lambda x, w: F.rms_norm(x, (3, 8), w, 1e-5), (2, 4, 3, 8), (3, 8)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (8,), w, b), (2, 4, 8), 8, 8),
    "group_norm": (lambda x, w: F.group_norm(channels_last(x), 2, w), (2, 4, 3, 3), 4),
    "weight_norm": (torch._weight_norm, (4, 6), (4, 1)),
    "log_sigmoid": (F.logsigmoid, (3, 5)),
    "softmax_to_float": (lambda x: x.softmax(1, dtype=torch.float32), (3, 5)),
    "log_softmax_to_float": (lambda x: x.log_softmax(1, dtype=torch.float32), (3, 5)),
    "grid_sample": (
        lambda x, g: F.grid_sample(x, g, align_corners=True),
        (2, 3, 4, 4),
        (2, 3, 3, 2),
    ),
    "affine_grid": (lambda theta: F.affine_grid(theta, (2, 1, 3, 4), True), (2, 2, 3)),
    "sum_of_bags": (lambda w, s: bags(w, s, mode="sum"), (5, 3), 7),
    "mean_of_bags": (lambda w: bags(w, mode="mean", padding_idx=2), (5, 3)),
    "max_of_bags": (lambda w: bags(w, mode="max"), (5, 3)),
    "many_equal_indices": (lambda w: F.embedding(torch.zeros(5000).long().to(w.device), w), (2, 7)),
}


@pytest.mark.parametrize("dtype", [torch.float32, HALF])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    function, *shapes = LAYERS[name]
    agrees(function, randn(*shapes), dtype)


def test_bags_scale_gradients_by_frequency():
    def reference(weight):
        rows = F.embedding(BAGS[0], weight, scale_grad_by_freq=True)
        return torch.stack([bag.sum(0) for bag in rows.split([3, 0, 4])])

    def scaling(weight):
        return bags(weight, mode="sum", scale_grad_by_freq=True)

    agrees(scaling, randn((5, 3)), reference=reference)


def test_cudnn_convolution():
    agrees(
        lambda x, w: torch.cudnn_convolution(x, w, [1, 0], [1, 2], [1, 1], 2, False, False, False),
        randn((2, 4, 5, 5), (6, 2, 3, 3)),
        reference=lambda x, w: F.conv2d(x, w, None, [1, 2], [1, 0], groups=2),
    )


@pytest.mark.parametrize("dims", [2, 3])
def test_depthwise_convolutions(dims):
    kernel, plain = {2: (aten._conv_depthwise2d, F.conv2d), 3: (aten.conv_depthwise3d, F.conv3d)}[
        dims
    ]
    x, weight, bias = randn((2, 2, *[4] * dims), (4, 1, *[3] * dims), 4)
    result = kernel(x.cuda(), weight.cuda(), [3] * dims, bias.cuda(), *[[1] * dims] * 3)
    close([result], [plain(x, weight, bias, padding=1, groups=2)])


def test_cudnn_affine_grid():
    agrees(
        lambda theta: torch.cudnn_affine_grid_generator(theta, 2, 1, 3, 4),
        randn((2, 2, 3)),
        reference=LAYERS["affine_grid"][0],
    )


@pytest.mark.parametrize("lengths_on_gpu", [False, True])
def test_cudnn_ctc_loss(lengths_on_gpu):
    def loss(x):
        def ints(*values):
            return torch.tensor(values).int().to(x.device if lengths_on_gpu else "cpu")

        result = F.ctc_loss(
            x.log_softmax(2), ints(1, 2, 2, 3, 1), ints(6, 6), ints(3, 2), reduction="none"
        )
        assert ("Cudnn" in result.grad_fn.name()) == x.is_cuda
        return result

    agrees(loss, randn((6, 2, 4)))


def test_fused_dropout_takes_the_probability_of_keeping():
    x = torch.ones(4000, device="cuda", requires_grad=True)
    y, mask = torch._fused_dropout(x, 0.25)
    assert 0.22 < mask.float().mean() < 0.28
    close(
        [y, *torch.autograd.grad(y.sum(), x), torch._masked_scale(x.detach(), mask, 4)],
        [4 * mask] * 3,
    )


# Products


def test_products_with_a_float32_result():
    a, b, c = (each.bfloat16() for each in randn((2, 3, 8), (2, 8, 4), (2, 3, 4)))
    x, y, z, out = a.cuda(), b.cuda(), c.cuda(), torch.empty(3, 4, device="cuda")
    torch.mm(x[0], y[0], torch.float32, out=out)
    results = [
        out,
        torch.bmm(x, y, torch.float32),
        torch.addmm(z[0], x[0], y[0], torch.float32, beta=2),
        torch.baddbmm(z, x, y, torch.float32, alpha=2),
    ]
    product = a.double() @ b.double()
    close(results, [product[0], product, 2 * c[0] + product[0], c + 2 * product])


def test_the_fused_gelu_is_the_approximate_one():
    bias, a, b = randn(4, (30, 2), (2, 4))
    result = torch._addmm_activation(bias.cuda(), a.cuda(), b.cuda(), use_gelu=True)
    assert_close(result.cpu(), F.gelu(bias + a @ b, approximate="tanh"))


def spread(scales, rows):
    """The scale of each element, from that of each block."""
    for dim in (0, 1):
        scales = scales.repeat_interleave(rows.size(dim) // scales.size(dim), dim)
    return scales


@pytest.mark.parametrize("of_a, of_b", [((1, 1), (1, 1)), ((32, 1), (256, 1)), ((32, 4), (2, 4))])
def test_scaled_products(of_a, of_b):
    a, b = (each.to(FLOAT8) for each in randn((32, 512), (256, 512)))
    scale_a, scale_b = torch.rand(of_a), torch.rand(of_b)
    result = torch._scaled_mm(
        a.cuda(), b.cuda().t(), scale_a.cuda(), scale_b.cuda().t(), out_dtype=torch.float32
    )
    close([result], [(a.double() * spread(scale_a, a)) @ (b.double() * spread(scale_b, b)).t()])


def test_scaled_products_with_recipes():
    a, b = (each.to(FLOAT8) for each in randn((32, 512), (256, 512)))
    scale_a, scale_b = torch.rand(4, 32).t(), torch.rand(2, 4)
    result = F.scaled_mm(
        a.cuda(), b.cuda().t(), scale_a.cuda(), F.ScalingType.BlockWise1x128,
        scale_b.cuda().t(), F.ScalingType.BlockWise128x128,
    )  # fmt: skip
    expected = (a.double() * spread(scale_a, a)) @ (b.double() * spread(scale_b, b)).t()
    close([result], [expected], BFLOAT)


@pytest.mark.parametrize("computing", ["B200"], indirect=True)
def test_products_of_float4_with_scales_in_tiles():
    from torch.testing._internal.common_quantized import to_blocked

    codes, scales = torch.randint(16, (256, 128)), (torch.rand(256, 8) + 0.5).to(FLOAT8)
    packed = (codes[:, ::2] + 16 * codes[:, 1::2]).byte().cuda().view(torch.float4_e2m1fn_x2)
    tiles = to_blocked(scales).cuda()
    numbers = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - 2 * (codes // 8))
    rows = numbers * spread(scales.float(), numbers)
    result = torch._scaled_mm(packed, packed.t(), tiles, tiles, out_dtype=torch.float32)
    close([result], [rows @ rows.t()])


def test_a_float8_result_saturates():
    a, one = torch.full((16, 16), 32.0, device="cuda").to(FLOAT8), torch.ones((), device="cuda")
    assert torch._scaled_mm(a, a.t(), one, one).float().unique().tolist() == [448]


def test_grouped_products():
    ends = torch.tensor([8, 8, 24], dtype=torch.int32, device="cuda")
    agrees(
        lambda a, b: torch._grouped_mm(a, b, ends),
        randn((24, 16), (3, 16, 8)),
        BFLOAT,
        reference=lambda a, b: torch.cat([a[:8] @ b[0], a[8:] @ b[2]]),
    )


def test_scaled_grouped_products():
    a, b = (each.to(FLOAT8) for each in randn((48, 32), (2, 16, 32)))
    scale_a, scale_b = torch.rand(48), torch.rand(2, 16)
    ends = torch.tensor([16, 48], dtype=torch.int32, device="cuda")
    result = torch._scaled_grouped_mm(a.cuda(), b.cuda().mT, scale_a.cuda(), scale_b.cuda(), ends)
    a, b = a.float() * scale_a[:, None], b.float() * scale_b[..., None]
    close([result], [torch.cat([a[:16] @ b[0].t(), a[16:] @ b[1].t()])], BFLOAT)


# Optimizers and dtypes


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad])
def test_fused_optimizers(kind, dtype):
    start, grad = (each.to(dtype) for each in randn(70, 70))
    weights = [nn.Parameter(start.cuda()), nn.Parameter(start.double())]
    for weight in weights:
        optimizer = kind([weight], lr=0.5, fused=weight.is_cuda)
        for _ in range(2):
            weight.grad = grad.to(weight, copy=True)
            optimizer.step()
    close(weights[:1], weights[1:], dtype)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_step_that_overflows(fused):
    weight, scaler = nn.Parameter(torch.ones(3, device="cuda")), torch.amp.GradScaler(init_scale=8)
    optimizer = torch.optim.SGD([weight], lr=0.25, fused=fused)
    for factor in (math.inf, 1):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.75] * 3, 4)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_dtypes_that_the_cpu_lacks_are_widened():
    x = torch.randn(16).half()
    spectrum = torch.fft.rfft(x.cuda())
    assert spectrum.dtype == torch.complex32
    expected = torch.fft.rfft(x.double())
    close([torch.view_as_real(spectrum)], [torch.view_as_real(expected)], HALF)
    spectrum[::2].cos_()
    expected[::2].cos_()
    close([torch.view_as_real(spectrum)], [torch.view_as_real(expected)], BFLOAT)


def test_the_drivers_of_cusolver():
    a, b = randn((5, 3), (5, 2))
    results = [
        torch.linalg.svdvals(a.cuda(), driver="gesvdj"),
        *torch.linalg.lstsq(a.cuda(), b.cuda())[:2],
    ]
    close(results, [torch.linalg.svdvals(a), *torch.linalg.lstsq(a, b, driver="gels")[:2]])


def test_kinds_of_number_that_only_cuda_takes():
    assert torch.tensor([0, 2, 2], device="cuda").histc(3, 0, 2).tolist() == [1, 0, 2]
    assert torch.eye(3, dtype=torch.bool, device="cuda").trace().item() == 3
    assert torch.tensor([1j, math.nan, 2], device="cuda").nansum().item() == 2 + 1j


def test_what_the_cpu_cannot_compute_is_unknown():
    q = torch.ones(1, 4, 1, 16, dtype=HALF, device="cuda")
    with pytest.raises(UnknownValueError, match="ALiBi is not emulated"):
        aten._flash_attention_forward(
            q, q, q, None, None, 4, 4, 0.0, False, False, alibi_slopes=q.new_ones(1).float()
        )


def test_a_refusal_of_the_cpu_is_not_taken_for_the_users_error():
    with pytest.raises(UnknownValueError, match="without pivoting"):
        torch.linalg.lu_factor(torch.eye(2, device="cuda"), pivot=False)


def test_attention_in_float8_is_not_computed_without_its_scales():
    q, scales = torch.ones(1, 1, 4, 16).to("cuda", FLOAT8), torch.ones(1, 1, device="cuda")
    with pytest.raises(UnknownValueError, match="float8"):
        aten._scaled_dot_product_flash_attention.quantized(q, q, q, scales, scales, scales)


def test_an_error_about_the_data_stays_the_users():
    with pytest.raises(RuntimeError, match="between 0 and 1") as raised:
        F.binary_cross_entropy(*torch.full((2, 3), 2.0, device="cuda"))
    assert not isinstance(raised.value, UnknownValueError)
