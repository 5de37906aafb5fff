"""Triton's and Inductor's kernels in a mode that computes values, against the CPU's results."""

import collections
import concurrent.futures
import copy

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

from fake_tensor import FakeTensorMode, UnknownValueError, UnsupportedOperatorError, is_fake

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
TensorDescriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor
pytestmark = pytest.mark.filterwarnings("ignore")

SHIFT = tl.constexpr(3)


@pytest.fixture(autouse=True)
def computing(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    with FakeTensorMode(gpu="H100", compute_values=True, **getattr(request, "param", {})):
        torch.manual_seed(0)
        yield


@pytest.fixture
def inductor():
    yield
    torch._dynamo.reset()


def empty(*sizes, dtype=torch.float32):
    return torch.empty(sizes, dtype=dtype, device="cuda")


@triton.jit
def shifted(x):
    return x + SHIFT


@triton.jit
def affine(source, bias, target, size, factor, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + at, at < size) * factor.to(tl.float32)
    if bias is not None:
        x += tl.load(bias + at, at < size)
    tl.store(target + at, shifted(x), at < size)


def blocks(meta):
    return (triton.cdiv(meta["size"], meta["BLOCK"]),)


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (8, 16)], key=["size"])(affine)
guessed = triton.heuristics({"BLOCK": lambda meta: triton.next_power_of_2(meta["size"])})(affine)


@torch.library.triton_op("test_computed::in_triton_op", mutates_args=["y"])
def in_triton_op(x: torch.Tensor, y: torch.Tensor) -> None:
    torch.library.wrap_triton(affine)[blocks](x, None, y, len(x), 2.0, BLOCK=16)


@torch.library.custom_op("test_computed::in_custom_op", mutates_args=["y"], device_types="cuda")
def in_custom_op(x: torch.Tensor, y: torch.Tensor) -> None:
    affine[blocks](x, None, y, len(x), 2.0)


def plain(x, y):
    return affine[blocks](x, None, y, len(x), 2.0, BLOCK=16, num_warps=2)


LAUNCHES = {
    "plain": plain,
    "autotuned": lambda x, y: tuned[blocks](x, None, y, len(x), 2.0),
    "heuristics": lambda x, y: guessed[blocks](x, None, y, len(x), 2.0),
    "triton_op": in_triton_op,
    "custom_op": in_custom_op,
    "compiled": lambda x, y: torch.compile(plain, fullgraph=True)(x, y),
    "compiled triton_op": lambda x, y: torch.compile(lambda: in_triton_op(x, y), fullgraph=True)(),
}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_each_kind_of_launch_computes(launch, inductor):
    x, y = torch.randn(50), empty(50)
    LAUNCHES[launch](x.cuda(), y)
    assert_close(y.cpu(), x * 2 + 3)


@pytest.mark.parametrize("computing", [{"compile_kernels": True}], indirect=True)
def test_a_kernel_that_is_also_compiled_computes_and_so_does_its_binary():
    x, y = torch.randn(50), empty(50)
    binary = plain(x.cuda(), y)
    assert_close(y.cpu(), x * 2 + 3)
    binary[(4, 1, 1)](x.cuda(), None, y, 50, 5.0, 16)
    assert_close(y.cpu(), x * 5 + 3)


@triton.jit
def apply(function: tl.constexpr, a, b, target, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(target + at, function(tl.load(a + at), tl.load(b + at)))


def applied(function, a, b, dtype=None):
    target = empty(len(a), dtype=dtype or a.dtype)
    apply[(1,)](function, a.cuda(), b.cuda(), target, len(a))
    return target.cpu()


@triton.jit
def arithmetic(a, b):
    return tl.where(a < b and not (a == 0), a * b - a, -b)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int8])
def test_each_operation_rounds_to_its_dtype(dtype):
    a, b = (torch.randn(2, 1024) * 20).to(dtype)
    assert torch.equal(applied(arithmetic, a, b), torch.where((a < b) & (a != 0), a * b - a, -b))


@triton.jit
def first(a, b):
    return a


@triton.jit
def truncated(a, b):
    return a.to(tl.bfloat16, fp_downcast_rounding="rtz")


def test_casts_round_as_on_a_gpu():
    x = torch.cat([torch.randn(1022) * 300, torch.tensor([1 + 2**-8, 1 + 3 * 2**-8])])
    assert torch.equal(applied(first, x, x, torch.bfloat16), x.bfloat16())
    saturated = x.clamp(-448, 448).to(torch.float8_e4m3fn)
    assert torch.equal(applied(first, x, x, saturated.dtype).float(), saturated.float())
    cut = (x.view(torch.int32) & -65536).view(torch.float32)
    assert torch.equal(applied(truncated, x, x), cut)


@triton.jit
def integers(a, b):
    return a // b + a % b + (a.to(tl.uint32) >> 28).to(tl.int32) + (a >> 28)


def test_integers_divide_toward_zero_and_keep_their_signs():
    a, b = torch.arange(-8, 8).int(), torch.full((16,), 3).int()
    expected = a.div(b, rounding_mode="trunc") + a.fmod(b) + 14 * (a < 0).int()
    assert torch.equal(applied(integers, a, b), expected)


@pytest.mark.parametrize(
    "name", "tanh log1p expm1 erf erfinv lgamma rsqrt asin sinh exp2 round trunc signbit".split()
)
def test_libdevice_functions(name):
    function = tl.constexpr(
        getattr(pytest.importorskip("triton.language.extra.cuda").libdevice, name)
    )

    @triton.jit
    def call(a, b):
        return function(a)

    x = torch.rand(64) * 2 - 1
    assert_close(applied(call, x, x), getattr(torch, name)(x).float(), equal_nan=True)


@triton.jit
def mathematics(a, b):
    return libdevice.pow(a, b) + tl.sigmoid(b) * tl.math.erf(a) + tl.fma(a, b, tl.log(a))


def test_math_functions():
    a, b = torch.rand(2, 64) + 0.1
    assert_close(applied(mathematics, a, b), a**b + b.sigmoid() * a.erf() + a * b + a.log())


@triton.jit
def decay(factor_a, sum_a, factor_b, sum_b):
    return factor_a * factor_b, sum_a * factor_b + sum_b


@triton.jit
def larger_in_size(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


@triton.jit
def of_rows(source, target):
    at = tl.program_id(0) * 64 + tl.arange(0, 4)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x = tl.load(source + at)
    results = (
        tl.sum(x, 0, keep_dims=True),
        tl.argmax(x, 1)[:, None],
        tl.reduce(x, None, larger_in_size),
        tl.cumsum(x, 0, reverse=True),
        tl.associative_scan((tl.full(x.shape, 0.5, x.dtype), x), 1, decay)[1],
        tl.sort(x),
        tl.gather(x, 15 - at % 16, 1),
        tl.trans(x).reshape(4, 16),
    )
    for i in tl.static_range(len(results)):
        tl.store(target + i * 192 + at, results[i])


def test_reductions_scans_and_changes_of_shape():
    x, y = torch.randn(3, 4, 16), empty(8, 3, 4, 16)
    of_rows[(3,)](x.cuda(), y)
    flat, steps = x.flatten(1), torch.arange(16)
    expected = [
        x.sum(1, keepdim=True),
        x.argmax(2, keepdim=True).float(),
        flat.gather(1, flat.abs().argmax(1, keepdim=True))[:, None],
        x.flip(1).cumsum(1).flip(1),
        x @ (0.5 ** (steps - steps[:, None])).triu(),
        x.sort().values,
        x.flip(2),
        x.mT.reshape(3, 4, 16),
    ]
    assert_close(y.cpu(), torch.stack(torch.broadcast_tensors(*expected)))


@triton.jit
def count_steps(numbers, steps):
    at = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    n = tl.load(numbers + at)
    tl.store(steps + at, tl.load(steps + at) + 100)
    if n == 0:
        return
    for i in range(n, 0, -2):
        tl.store(steps + at, tl.load(steps + at) + i.to(tl.int64))
    while n > 1:
        n = n // 2 if n % 2 == 0 else n - 1
    tl.store(numbers + at, -n)


def test_programs_that_take_different_paths_each_run_once():
    numbers, steps = torch.arange(12).cuda(), torch.zeros(12, dtype=torch.int64).cuda()
    count_steps[(3, 4)](numbers, steps)
    assert steps.tolist() == [100 + sum(range(n, 0, -2)) for n in range(12)]
    assert numbers.tolist() == [0] + [-1] * 11


def test_a_grid_of_many_batches_runs_each_program_once():
    x, bias = torch.randn(2, 300_000)
    y = x.cuda()
    affine[blocks](y, bias.cuda(), y, len(x), 2.0, BLOCK=1024)
    assert_close(y.cpu(), x * 2 + bias + 3)


@triton.jit
def multiply(a, b, c, K, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    c = tl.make_tensor_descriptor(c, [a.shape[0], 48], [48, 1], [BLOCK, BLOCK])
    total = tl.zeros((BLOCK, BLOCK), c.dtype)
    for k in tl.range(0, K, BLOCK):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total, out_dtype=c.dtype)
    c.store([row, column], total)
    c.atomic_add([row, column], total)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_dot_through_tensor_descriptors(dtype):
    a, b = (torch.randint(-100, 100, (rows, 80)).to(dtype) for rows in (40, 48))
    c = empty(40, 48, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    descriptors = (TensorDescriptor.from_tensor(x.cuda(), [32, 32]) for x in (a, b))
    multiply[(2, 2)](*descriptors, c, 80, 32)
    assert torch.equal(c.cpu().float(), 2 * a.float() @ b.float().T)


Terms = collections.namedtuple("Terms", "pointers factor absent")


@triton.jit
def add_terms(terms, target):
    at = tl.arange(0, 8)
    total = tl.load(terms.pointers[0] + at) + tl.load(terms.pointers[1] + at)
    tl.store(target + at, total * terms.factor if terms.absent is None else total)


def test_tuples_as_arguments():
    x, y = torch.randn(2, 8), empty(8)
    add_terms[(1,)](Terms(tuple(x.cuda()), 3, None), y)
    assert_close(y.cpu(), x.sum(0) * 3)


@triton.jit
def scatter(values, sums, largest, counter, tickets):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    x = tl.load(values + at)
    tl.atomic_add(sums + at % 3, x, mask=x != 2)
    tl.atomic_max(largest + at % 3, x.to(tl.float32))
    tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_atomics(dtype):
    x = torch.randint(-9, 9, (16, 3)).to(dtype)
    sums, largest = empty(3, dtype=dtype).zero_(), empty(3).fill_(-99)
    counter, tickets = empty(1, dtype=torch.int32).zero_(), empty(6, dtype=torch.int32)
    scatter[(6,)](x.cuda(), sums, largest, counter, tickets)
    assert torch.equal(sums.cpu(), (x * (x != 2)).sum(0))
    assert torch.equal(largest.cpu(), x.amax(0).float())
    assert sorted(tickets.tolist()) == list(range(6))


@triton.jit
def under_lock(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.atomic_xchg(lock, 0)


def test_a_lock_admits_one_program_at_a_time_and_one_that_is_never_freed_raises():
    lock, total = torch.zeros(2, 1, dtype=torch.int32, device="cuda")
    under_lock[(10,)](lock, total)
    assert total.item() == 45
    with pytest.raises(UnsupportedOperatorError, match="under_lock.*waits"):
        under_lock[(2,)](lock.fill_(1), total)


@triton.jit
def draw(bits, uniform, seed):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(bits + at, tl.randint(seed, at))
    tl.store(uniform + at, tl.rand(seed, at))


def test_random_numbers_are_those_of_philox():
    bits, uniform = empty(4096, dtype=torch.int64), empty(4096)
    draw[(4,)](bits, uniform, 0)
    assert bits[0].item() % 2**32 == 0x6627E8D5  # Philox4x32-10 with a key and a counter of zero
    assert_close(uniform.cpu().sort().values, torch.linspace(0, 1, 4096), atol=0.03, rtol=0)


def test_a_captured_launch_runs_at_each_replay_and_not_before():
    x, y = empty(50).fill_(1), empty(50).zero_()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plain(x + 1, y)
        z = y * 2
    assert y.sum() == 0
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert z.tolist() == [((value + 1) * 2 + 3) * 2] * 50


def test_the_race_detector_knows_what_a_kernel_reads_and_writes():
    x, y = empty(50).fill_(1), empty(50)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        plain(x, y)
    assert x.sum() == 50
    with pytest.raises(RuntimeError, match="stream"):
        y.sum()


@pytest.mark.parametrize("sizes", [(49, 50), (50, 49)], ids=["load", "store"])
def test_an_access_outside_every_storage_raises(sizes):
    with pytest.raises(torch.AcceleratorError, match="(?s)illegal memory access.*affine"):
        affine[blocks](empty(sizes[0]), None, empty(sizes[1]), 50, 2.0)


@triton.jit
def follow(table, target):
    pointer = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.program_id(0), tl.load(pointer))


@pytest.mark.parametrize("address, error", [(0, "illegal"), (-8, "illegal"), (2, "misaligned")])
def test_a_wild_pointer_raises(address, error):
    with pytest.raises(torch.AcceleratorError, match=error):
        follow[(1,)](torch.tensor([address]).cuda(), empty(1))


def test_a_table_of_addresses_leads_to_other_tensors():
    tensors, y = [empty(4).fill_(value) for value in range(3)], empty(3)
    follow[(3,)](torch.tensor([x.data_ptr() for x in tensors]).cuda(), y)
    assert y.tolist() == [0, 1, 2]


def test_a_cpu_tensor_is_refused_unless_it_is_pinned():
    x, y = torch.ones(8), empty(8)
    with pytest.raises(ValueError, match="cannot be accessed from Triton"):
        plain(x, y)
    plain(x.pin_memory(), y)
    assert y.tolist() == [5] * 8


@triton.jit
def assembly(a, b):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [a], tl.float32, True, 1)


@triton.jit
def rounded_up(a, b):
    return libdevice.add_ru(a, b)


@pytest.mark.parametrize("function, cause", [(assembly, "inline PTX"), (rounded_up, "fadd_ru")])
def test_what_cannot_be_interpreted_names_the_kernel_and_the_cause(function, cause):
    with pytest.raises(UnsupportedOperatorError, match=f"kernel apply .*{cause}"):
        applied(function, torch.ones(8), torch.ones(8))


@triton.jit
def changes_type(a, b):
    if tl.program_id(0) > 5:
        a = a.to(tl.float16)
    return a


@triton.jit
def checked(source):
    tl.device_print("got", tl.load(source + tl.program_id(0)))
    tl.device_assert(tl.load(source + tl.program_id(0)) > 0, "not positive")


def test_a_kernels_own_errors_stay_its_own(capsys):
    with pytest.raises(triton.CompilationError):
        applied(changes_type, torch.ones(8), torch.ones(8))
    with pytest.raises(torch.AcceleratorError, match="assert triggered: not positive"):
        checked[(2,)](torch.tensor([1, -1]).cuda(), debug=True)
    assert capsys.readouterr().out == "pid (0, 0, 0) got:  1\npid (1, 0, 0) got:  -1\n"
    with pytest.raises(RuntimeError, match="invalid argument"):
        checked[(1, 65536)](empty(1))


def test_threads_launch_at_once_and_triton_stays_as_it_was():
    def work(value):
        y = empty(50)
        for _ in range(10):
            plain(empty(50).fill_(value), y)
        return y.tolist()

    before = [dict(vars(each)) for each in (tl, tl.core, tl.math, tl.tensor)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[value * 2 + 3] * 50 for value in range(3)]
    for each, members in zip((tl, tl.core, tl.math, tl.tensor), before, strict=True):
        assert all(vars(each)[name] is member for name, member in members.items())
    with FakeTensorMode(), pytest.raises(UnknownValueError):
        work(1)


def test_a_compiled_model_has_the_cpus_outputs_and_gradients_at_any_size(inductor):
    model = nn.Sequential(nn.Embedding(9, 12), nn.Linear(12, 20), nn.GELU(), nn.LayerNorm(20))
    on_cuda = copy.deepcopy(model).cuda()

    def loss(model, tokens):
        return nn.functional.cross_entropy(model(tokens), tokens)

    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for size in (7, 33):
        tokens = torch.randint(9, (size,))
        expected, got = loss(model, tokens), compiled(on_cuda, tokens.cuda())
        (expected + got.cpu()).backward()
        assert_close(got.cpu(), expected)
    for ours, real in zip(on_cuda.parameters(), model.parameters(), strict=True):
        assert_close(ours.grad.cpu(), real.grad)


def test_compiled_scans_sorts_and_functions(inductor):
    def mixed(x):
        return x.flatten().cumsum(0), x[:, :16].sort().values, x.var(1), x.argmax(1), x.atan()

    x = torch.randn(4, 5000)
    got = torch.compile(mixed)(x.cuda())
    assert_close(got, mixed(x), check_device=False, atol=1e-3, rtol=1e-4)


def test_compiled_dropout_follows_the_seed_and_its_gradient_has_the_same_mask(inductor):
    x = torch.ones(4096, device="cuda", requires_grad=True)
    dropout = torch.compile(lambda x: nn.functional.dropout(x, 0.5))
    torch.cuda.manual_seed(1)
    y, other = dropout(x), dropout(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 2} and 0.9 < y.mean() < 1.1 and torch.equal(x.grad, y)
    torch.cuda.manual_seed(1)
    assert torch.equal(dropout(x), y) and not torch.equal(other, y)


def test_reduce_overhead_computes_each_call(inductor):
    compiled = torch.compile(lambda x: (x @ x).sin(), mode="reduce-overhead")
    for x in torch.randn(4, 8, 8):
        assert_close(compiled(x.cuda()).cpu(), (x @ x).sin())


def test_compiled_flex_attention(inductor):
    real = [torch.randn(1, 2, 160, 16, requires_grad=True) for _ in range(3)]
    ours = [x.detach().cuda().requires_grad_() for x in real]
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 160, 160, "cuda")
    got = torch.compile(flex_attention)(*ours, block_mask=mask)
    expected = nn.functional.scaled_dot_product_attention(*real, is_causal=True)
    (got.cpu().square() + expected.square()).sum().backward()
    assert_close(got.cpu(), expected)
    assert_close([x.grad.cpu() for x in ours], [x.grad for x in real], atol=1e-4, rtol=1e-4)


def test_a_graph_on_the_cpu_is_compiled_and_run_for_real(inductor, tmp_path):
    x = torch.randn(50)
    with torch._inductor.config.patch(
        {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    ):
        y = torch.compile(lambda x: x.sin() + 1)(x)
    assert_close(y, x.sin() + 1)
    assert not is_fake(y) and list(tmp_path.rglob("*.so"))
