"""Entering and leaving the mode, and what it leaves alone."""

import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import fake_tensor
from fake_tensor import FakeTensorMode, RealTensorError, is_fake, suspended

CUDA = torch.device("cuda:0")


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_factories_are_fake_on_cpu_and_cuda_and_meta_stays_meta():
    with FakeTensorMode():
        on_cuda, on_cpu = torch.ones(2**20, 2**20, device="cuda"), torch.ones(3)
        on_meta = torch.ones(3, device="meta") + 1
        assert not is_fake(on_cuda.to("meta")) and on_cuda.to("meta").is_meta
    assert (is_fake(on_cuda), on_cuda.device) == (True, CUDA)
    assert (is_fake(on_cpu), on_cpu.device.type) == (True, "cpu")
    assert (is_fake(on_meta), on_meta.device.type) == (False, "meta")


BACKWARD_THEN_FORK = """
import os, torch, fake_tensor

def threads():
    return len(os.listdir("/proc/self/task"))

before = threads()
with fake_tensor.FakeTensorMode():
    for threaded in (False, True):
        with torch.autograd.set_multithreading_enabled(threaded):
            torch.ones(2, device="cuda:3", requires_grad=True).sum().backward()
print(threads() - before, flush=True)
if os.fork() == 0:
    weight = torch.ones((), requires_grad=True)
    (weight * 3).backward()
    print(weight.grad.item(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch starts threads for a real GPU")
def test_a_fake_backward_starts_no_threads_and_a_forked_child_still_trains():
    done = run_python(BACKWARD_THEN_FORK)
    assert done.stdout.split() == ["0", "3.0"], done.stderr


def test_a_device_that_the_machine_lacks_is_refused():
    with FakeTensorMode(devices=2):
        assert torch.ones(1, device="cuda:1").device.index == 1
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:2")
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1).to("cuda:99")


@pytest.mark.parametrize(
    "options",
    [{"devices": 0}, {"devices": 65}, {"unknown_values": "guess"}, {"known_value_limit": -1}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FakeTensorMode(**options)


def test_the_innermost_mode_counts():
    with FakeTensorMode(devices=4):
        with FakeTensorMode(devices=2):
            assert torch.cuda.device_count() == 2
        assert torch.cuda.device_count() == 4
        assert is_fake(torch.ones(1))
    assert not is_fake(torch.ones(1))


def test_real_tensors_come_back_after_an_exception_under_suspension_and_on_other_threads():
    with pytest.raises(KeyError), FakeTensorMode():
        assert in_thread(lambda: (torch.ones(2) * 2).numpy().tolist()) == [2, 2]
        with suspended():
            real = torch.ones(2).add_(1)
        assert not is_fake(real) and is_fake(torch.ones(2))
        raise KeyError
    assert not is_fake(torch.tensor([1.0]) + 1)


def test_modes_may_end_out_of_order():
    outer, inner = FakeTensorMode(devices=1), FakeTensorMode(devices=2)
    outer.__enter__(), inner.__enter__()
    outer.__exit__(None, None, None)
    assert torch.cuda.device_count() == 2
    inner.__exit__(None, None, None)
    assert not is_fake(torch.ones(1))


def test_a_model_trains_after_the_mode_and_on_another_thread():
    with FakeTensorMode():
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)).cuda()
        x = torch.randn(2, 3, 8, 8, device="cuda")

    def step():
        model(x)[:, 1:].index_select(0, x.new_zeros(1, dtype=torch.long)).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
        return model[0].weight.grad.device

    assert step() == in_thread(step) == CUDA
    assert x.to("cuda:1").device.index == 1
    assert x.new_tensor([1, 2]).tolist() == [1, 2] and x.new(2, 3).shape == (2, 3)


def test_outside_a_mode_cuda_fails_in_the_same_words_and_exit_is_clean():
    result = run_python(
        """
import torch
def answers():
    try:
        made = torch.ones(1, device="cuda").device
    except Exception as error:
        made = type(error), str(error)
    return made, torch.cuda.is_available(), torch.cuda.device_count()
before = answers()
torch.ones(1, requires_grad=True).sum().backward()
import fake_tensor
with fake_tensor.FakeTensorMode():
    weight = torch.ones(2, device="cuda:3", requires_grad=True)
    loss = (weight.to("cuda:1") * 2).sum()
    loss.backward(retain_graph=True)
assert weight.grad.device == weight.device
assert answers() == before, (answers(), before)
fake_tensor.FakeTensorMode().__enter__()
"""
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "write",
    [
        lambda real: real.add_(1),
        lambda real: real[0].zero_(),
        lambda real: real.data.mul_(2),
        lambda real: real.__setitem__(0, 5.0),
        lambda real: real.t_(),
        lambda real: real.resize_(9),
        lambda real: real.set_(torch.zeros(3)),
        lambda real: real.copy_(torch.zeros(2, 2, device="cuda")),
        lambda real: torch.add(torch.ones(2, 2), 1, out=real),
        lambda real: torch._foreach_add_([torch.ones(1), real], 1),
        lambda real: torch.batch_norm(
            torch.ones(3, 2), None, None, real[0], real[1], True, 0.1, 0, False
        ),
        lambda real: real.untyped_storage().copy_(torch.zeros(2, 2).untyped_storage()),
    ],
)
def test_a_write_to_a_real_tensor_is_refused(write):
    real = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    with FakeTensorMode(), pytest.raises(RealTensorError, match="Move the module"):
        write(real)
    assert real.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_a_fake_gradient_never_lands_on_a_real_parameter(has_gradient, inside):
    layer = nn.Linear(2, 2)
    before = layer.weight.grad = torch.ones(2, 2) if has_gradient else None
    with pytest.raises(RealTensorError, match="real"):
        with FakeTensorMode():
            loss = layer(torch.ones(1, 2)).sum()
            if inside:
                loss.backward()
        loss.backward()
    assert layer.weight.grad is before and layer.bias.grad is None


def test_outside_a_mode_fake_data_is_not_written_to_real_tensors():
    with FakeTensorMode():
        fake = torch.randn(2, device="cuda")
    with pytest.raises(RealTensorError, match="materialize"):
        torch.zeros(2).copy_(fake)
    with pytest.raises(fake_tensor.UnknownValueError, match="aten::randn"):
        fake.cpu()


def test_strict_mode_takes_real_tensors_only_in_moves():
    real, layer = torch.ones(2), nn.Linear(2, 2)
    with FakeTensorMode(allow_non_fake_inputs=False):
        moved = layer.cuda()(real.cuda().copy_(real)) * 2 + torch.tensor(1.0)
        for use in (lambda: real + 1, lambda: moved.cpu() + real, lambda: real.view(1, 2)):
            with pytest.raises(RealTensorError, match="allow_non_fake_inputs"):
                use()


def test_printing_shows_size_dtype_device_and_known_values():
    real = torch.tensor([0.5])
    with FakeTensorMode():
        assert repr(real) == "tensor([0.5000])"
        unknown = torch.randn(2, 3, device="cuda:1", dtype=torch.half)
        facts = "size=(2, 3), dtype=torch.float16, device='cuda:1', fake=True"
        assert repr(unknown) == f"tensor(..., {facts})"
        assert f"{unknown.sum()}".startswith("tensor(..., size=()")
        assert repr(torch.arange(3)).startswith("tensor([0, 1, 2], size=(3,)")


def test_views_share_storage_and_in_place_operators_return_their_tensor():
    with FakeTensorMode():
        for _ in ("cold", "cached"):
            x = torch.empty(4, 6, device="cuda")
            assert x[1:].untyped_storage() is x.untyped_storage()
            assert x[1:].data_ptr() - x.data_ptr() == 24 and x.clone().data_ptr() != x.data_ptr()
            assert x.t_() is x and x.stride() == (1, 6)
            assert x.unsqueeze_(0) is x and x.shape == (1, 6, 4)
            assert x.resize_(50) is x and x.untyped_storage().nbytes() == 200
            out = torch.empty(0, device="cuda")
            assert torch.add(x, 1, out=out) is out and out.shape == (50,)
            assert out.set_(x[10:]) is out and (out.storage_offset(), out.device) == (10, CUDA)


def test_inference_mode_and_autocast():
    with FakeTensorMode():
        layer = nn.Linear(4, 4, device="cuda")
        with torch.inference_mode(), torch.autocast("cuda", dtype=torch.bfloat16):
            y = layer(torch.ones(2, 3, 4, device="cuda")).flatten()
        assert (y.is_inference(), y.dtype, y.device) == (True, torch.bfloat16, CUDA)


def test_strided_nested_tensors_are_refused_by_name():
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    with FakeTensorMode(), pytest.raises(fake_tensor.UnsupportedOperatorError, match="nested"):
        nested.relu()
    with FakeTensorMode(), pytest.raises(fake_tensor.UnsupportedOperatorError, match="nested"):
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], device="cuda")


def test_backward_after_the_mode_survives_pytorchs_own_patch_of_the_engine():
    with torch.compiler._patch_engine_backward():
        pass
    with FakeTensorMode():
        weight = torch.ones(2, device="cuda:1", requires_grad=True)
        loss = weight[:1].sum()
    loss.backward()
    assert weight.grad.tolist() == [1, 0]


def test_a_list_indexes_a_fake_tensor_after_its_mode():
    with FakeTensorMode():
        fake = torch.arange(4.0, device="cuda:1")

    class DefinedLater(torch.Tensor):
        pass

    for x in (fake, torch.nn.Parameter(fake, False), fake.as_subclass(DefinedLater)):
        x[[0, 3]] = 7
        assert x[[1, 3]].tolist() == x.__getitem__([1, 3]).tolist() == [1, 7]
        assert x[[1, 3]].device == fake.device
    assert not is_fake(torch.tensor([1, 2])[[0]])
