"""The stand-in for `flash_attn`."""

import importlib.util

import pytest

from tests.python_stub.command import run

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("flash_attn") is not None, reason="flash_attn is installed"
)
NOTE = "flash_attn is not installed, so a stand-in"
PRELUDE = """
import pytest, torch
from torch.utils.flop_counter import FlopCounterMode

def half(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)

def ints(*values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)
"""


def passes(folder, source, *options, **keywords):
    result = run(folder, PRELUDE + source, *options, **keywords)
    assert result.returncode == 0, result.stderr
    return result


def test_each_function_has_its_shapes_in_both_passes_and_its_refusals(tmp_path):
    source = """
from fake_tensor import _C
from flash_attn import *
from flash_attn import flash_attn_interface as interface
from flash_attn.bert_padding import pad_input, unpad_input
from flash_attn.layers.rotary import apply_rotary_emb

starts = ints(0, 50, 128)
sequences = [starts, starts, 78, 78]
for function, inputs, rest in [
    (flash_attn_func, [half(2, 64, 8, 20), half(2, 96, 2, 20), half(2, 96, 2, 20)], []),
    (flash_attn_qkvpacked_func, [half(2, 64, 3, 8, 32)], []),
    (flash_attn_kvpacked_func, [half(2, 64, 8, 32), half(2, 96, 2, 4, 32)], []),
    (flash_attn_varlen_func, [half(128, 8, 32) for _ in "qkv"], sequences),
    (flash_attn_varlen_qkvpacked_func, [half(128, 3, 8, 32)], [starts, 78]),
    (flash_attn_varlen_kvpacked_func, [half(128, 8, 32), half(128, 2, 4, 32)], sequences),
]:
    options = {"window_size": (16, 0), "softcap": 30.0, "return_attn_probs": True}
    out, lse, _ = function(*inputs, *rest, causal=True, **options)
    q = inputs[0] if len(inputs) > 1 else inputs[0].select(-3, 0)
    assert out.shape == q.shape and lse.shape == q.transpose(-2, -3).shape[:-1]
    assert not _C.has_values(out)
    out.sum().backward()
    assert all(x.grad.shape == x.shape for x in inputs)

q = half(2, 64, 8, 32)
options = (0.0, 0.1, True, -1, -1, 0.0, None, False)
out, lse, _, state = interface._flash_attn_forward(q, q, q, *options)
grads = [torch.zeros_like(q) for _ in "qkv"]
with torch.no_grad():
    interface._flash_attn_backward(out, q, q, q, out, lse, *grads, *options)
assert not out.requires_grad and not any(map(_C.has_values, grads))

new = half(2, 1, 2, 32)
for shape, table in [((4, 512, 2, 32), None), ((8, 256, 2, 32), ints([0, 1], [2, 3]))]:
    caches = [torch.zeros(shape, device="cuda", dtype=torch.bfloat16) for _ in "kv"]
    places = {"cache_seqlens": ints(199, 399), "block_table": table}
    with FlopCounterMode(display=False) as counter:
        out = flash_attn_with_kvcache(q[:, :1], *caches, new, new, **places)
    assert out.shape == (2, 1, 8, 32) and not any(map(_C.has_values, caches))
    assert counter.get_total_flops() == 4 * 8 * 32 * (200 + 400)

x = torch.arange(6.0, device="cuda").view(2, 3, 1)
tokens, indices, starts, longest, used = unpad_input(x, ints([1, 1, 0], [0, 0, 1]))
assert tokens.flatten().tolist() == [0, 1, 5]
assert (starts.tolist(), longest, used.tolist()) == ([0, 2, 3], 2, [2, 1])
assert pad_input(tokens, indices, 2, 3).flatten().tolist() == [0, 1, 0, 0, 0, 5]
assert apply_rotary_emb(q, half(64, 16), half(64, 16)).shape == q.shape

for inputs, message in [
    ([q.float()] * 3, "fp16 and bf16"),
    ([q.cpu()] * 3, "on CUDA"),
    ([q, q.half(), q], "same dtype"),
    ([half(1, 8, 1, 264)] * 3, "at most 256"),
    ([q, q[:, :, :3], q[:, :, :3]], "matching sizes"),
]:
    with pytest.raises(RuntimeError, match=message), torch.autocast("cuda"):
        flash_attn_func(*inputs)
with pytest.raises(RuntimeError, match="int32"):
    flash_attn_varlen_func(q[0], q[0], q[0], starts.long(), starts.long(), 64, 64)
"""
    assert NOTE in passes(tmp_path, source).stderr


def test_memory_and_flops_are_those_of_fused_attention_also_when_compiled(tmp_path):
    source = """
from flash_attn import flash_attn_func

attend = torch.compile(flash_attn_func, fullgraph=True, backend="aot_eager")
attend(*[half(1, 8192, 8, 128) for _ in "qkv"]).sum().backward()
"""
    result = passes(tmp_path, source)
    assert result.report["time"]["flops"] == (2 + 5) * 2 * 8 * 128 * 8192**2
    assert result.report["memory"][0]["peak_allocated"] < 12 * 2**24
    assert NOTE in result.stderr


def test_an_old_gpu_is_refused(tmp_path):
    source = "import flash_attn; flash_attn.flash_attn_qkvpacked_func(half(1, 8, 3, 1, 8).half())"
    result = run(tmp_path, PRELUDE + source, "--gpu", "T4")
    assert result.returncode == 1 and "only supports Ampere GPUs or newer" in result.stderr


def test_transformers_trains_and_generates_with_it(tmp_path):
    source = """
import transformers

config = transformers.LlamaConfig(num_hidden_layers=1, hidden_size=128, num_attention_heads=4)
model = transformers.AutoModelForCausalLM.from_config(
    config, attn_implementation="flash_attention_2", dtype=torch.bfloat16
).cuda()
tokens, mask = ints([1, 2, 3], [4, 5, 6]).long(), ints([1, 1, 1], [0, 1, 1])
for options in ({}, {"attention_mask": mask}):
    model(tokens, labels=tokens, **options).loss.backward()
assert model.generate(tokens, attention_mask=mask, max_new_tokens=2).shape == (2, 5)
"""
    assert NOTE in passes(tmp_path, source).stderr


def test_a_probe_finds_a_package_loads_nothing_and_leaves_no_note(tmp_path):
    source = """
import importlib.metadata as metadata, importlib.util, sys

assert importlib.util.find_spec("flash_attn") and metadata.version("flash-attn") == "2.8.3"
assert not [name for name in sys.modules if "missing.flash_attention" in name]
assert importlib.util.find_spec("flash_attn.cute") is None
with pytest.raises(ImportError):
    import flash_attn.ops
"""
    assert NOTE not in passes(tmp_path, source).stderr


@pytest.mark.parametrize("is_installed", [False, True])
def test_it_yields_to_the_real_package_and_to_the_variable(tmp_path, is_installed):
    if is_installed:
        (tmp_path / "flash_attn").mkdir()
        (tmp_path / "flash_attn/__init__.py").touch()
    source = """
import importlib.metadata as metadata

with pytest.raises(metadata.PackageNotFoundError):
    metadata.version("flash_attn")
with pytest.raises(ImportError):
    import flash_attn.bert_padding
"""
    passes(tmp_path, source, variables={"FAKE_TENSOR_WITHOUT": "flash_attn" * (not is_installed)})


def test_the_third_release_serves_scripts_and_pytorchs_own_attention(tmp_path):
    source = """
import fake_tensor
from flash_attn_interface import flash_attn_func, flash_attn_varlen_func

q, starts = half(2, 64, 8, 32), ints(0, 50, 128)
out, log_sum_exp = flash_attn_func(q, q, q, None, True, num_splits=2, return_attn_probs=True)
assert (out.shape, log_sum_exp.shape) == (q.shape, (2, 8, 64))
flash_attn_varlen_func(*[q.flatten(0, 1)] * 3, starts, starts, 78, 78).sum().backward()
assert q.grad.shape == q.shape
with pytest.raises(fake_tensor.UnsupportedOperatorError, match="lacks qv"):
    flash_attn_func(q, q, q, qv=q)
torch.nn.attention.activate_flash_attention_impl("FA3")
assert torch.nn.functional.scaled_dot_product_attention(q, q, q).shape == q.shape
"""
    assert (
        "flash_attn_interface is not installed" in passes(tmp_path, source, "--gpu", "H100").stderr
    )
