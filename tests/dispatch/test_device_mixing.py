"""Which mixtures of devices an operator accepts. The answers are read from CUDA's sources."""

from pathlib import Path

import pytest
import torch
import torchgen
import yaml

from fake_tensor import FakeTensorMode

MIXED = "Expected all tensors to be on the same device"


@pytest.fixture(autouse=True)
def mode():
    with FakeTensorMode():
        yield


def on(device, *sizes, dtype=torch.float32):
    return torch.empty(sizes, dtype=dtype, device=device)


def gpu(*sizes, **options):
    return on("cuda:1", *sizes, **options)


def cpu(*sizes, **options):
    return on("cpu", *sizes, **options)


ACCEPTED = {
    "scalar on the right": lambda: gpu(3) + cpu(),
    "scalar on the left": lambda: cpu() * gpu(3),
    "scalar in place": lambda: gpu(3).sub_(cpu()),
    "comparison in place": lambda: gpu(3).eq_(cpu()),
    "floor_divide": lambda: gpu(3) // cpu(),
    "where": lambda: torch.where(gpu(3, dtype=torch.bool), cpu(), cpu()),
    "addcmul's last factor": lambda: gpu(3).addcmul(gpu(3), cpu()),
    "lerp's weight": lambda: gpu(3).lerp(gpu(3), cpu()),
    "masked_fill's value": lambda: gpu(3).masked_fill(gpu(3, dtype=torch.bool), cpu()),
    "fill_ from another GPU": lambda: gpu(3).fill_(on("cuda:0")),
    "bernoulli_'s probabilities": lambda: gpu(3).bernoulli_(cpu(3)),
    "indices": lambda: gpu(3)[cpu(2, dtype=torch.int64)],
    "index_put's indices": lambda: gpu(3).index_put_([on("cuda:0", 2, dtype=torch.int64)], cpu()),
    "copy_": lambda: gpu(3).copy_(cpu(3)),
    "slice_scatter": lambda: gpu(3).slice_scatter(cpu(2), end=2),
    "a composite of operators that accept it": lambda: torch.dist(gpu(3), cpu()),
    "foreach by position": lambda: torch._foreach_add([cpu(2), gpu(3)], [cpu(2), gpu(3)])[1],
    "foreach with one scalar": lambda: torch._foreach_mul([gpu(3)], cpu())[0],
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_mixture_that_cuda_accepts_runs_on_the_gpu(name):
    assert ACCEPTED[name]().device == torch.device("cuda:1")


REJECTED = {
    "a vector": lambda: gpu(3) + cpu(3),
    "a vector of one element": lambda: gpu(3) + cpu(1),
    "a scalar on another GPU": lambda: gpu(3) + on("cuda:0"),
    "a scalar as the destination": lambda: cpu().add_(gpu()),
    "out": lambda: torch.add(gpu(3), gpu(3), out=cpu(3)),
    "clamp's bound": lambda: gpu(3).clamp(min=cpu()),
    "addcmul's first factor": lambda: gpu(3).addcmul(cpu(), gpu(3)),
    "addcdiv's divisor": lambda: gpu(3).addcdiv(gpu(3), cpu()),
    "lerp's end": lambda: gpu(3).lerp(cpu(), 0.5),
    "masked_fill's mask": lambda: gpu(3).masked_fill(cpu(dtype=torch.bool), 0),
    "linear": lambda: torch.nn.functional.linear(cpu(2, 3), gpu(4, 3)),
    "embedding": lambda: torch.nn.functional.embedding(cpu(2, dtype=torch.int64), gpu(4, 3)),
    "gather": lambda: gpu(3).gather(0, cpu(2, dtype=torch.int64)),
    "cat": lambda: torch.cat([gpu(3), cpu(0)]),
    "index_put's values": lambda: gpu(3).index_put_([gpu(2, dtype=torch.int64)], cpu(2)),
    "a composite of operators that reject it": lambda: torch.dist(gpu(3), cpu(3)),
    "foreach by position": lambda: torch._foreach_add([cpu(2), gpu(3)], [gpu(2), gpu(3)]),
    "foreach with one scalar": lambda: torch._foreach_mul([gpu(3), cpu(3)], gpu()),
}


@pytest.mark.parametrize("name", REJECTED)
def test_a_mixture_that_cuda_rejects_is_rejected(name):
    with pytest.raises(RuntimeError, match=MIXED):
        REJECTED[name]()


def test_a_cpu_tensor_is_not_read_with_gpu_indices():
    with pytest.raises(RuntimeError, match="indices should be either on cpu or on the same device"):
        cpu(3)[gpu(2, dtype=torch.int64)]


def binary_pointwise_cuda_kernels():
    """Yields each, and whether its generated wrapper leaves devices to TensorIterator."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    rows = {row["func"].split("(")[0]: row for row in yaml.load(path.read_text(), yaml.CSafeLoader)}
    for name, row in rows.items():
        kernel = rows.get(row.get("structured_delegate"), row)
        if "CUDA" not in str(kernel.get("dispatch")) and "ufunc_inner_loop" not in kernel:
            continue
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        required = [str(each.type) for each in op._schema.arguments if not each.has_default_value()]
        if required == ["Tensor", "Tensor"] and "pointwise" in str(kernel.get("tags")):
            if not any(each.is_out for each in op._schema.arguments):
                yield op, row.get("device_check") == "NoCheck"


def accepts_cpu_scalar(op):
    try:
        op(gpu(3), cpu())
    except RuntimeError as error:  # some take no floats
        return MIXED not in str(error)
    return True


def test_pointwise_operators_take_a_cpu_scalar_where_pytorch_declares_no_device_check():
    declared = dict(binary_pointwise_cuda_kernels())
    assert set(declared.values()) == {True, False}
    assert [op for op, accepts in declared.items() if accepts_cpu_scalar(op) != accepts] == []
