"""Pointwise operators and reductions agree with the CPU on random layouts, dtypes and numbers.

The operators are those that PyTorch tags as such, with their in-place and `out=` overloads, and
the arguments are drawn from their schemas. FAKE_TENSOR_DRAWS sets the calls per overload.
"""

import os
import random

import pytest
import torch

from tests.conformance.modes import Ours
from tests.conformance.outcome import Call, difference, observe
from tests.meta_kernels.examples import T, aten

DRAWS = int(os.environ.get("FAKE_TENSOR_DRAWS", "4"))

UNTAGGED = """
    __ilshift__ __irshift__ __lshift__ __rshift__ _aminmax _dirichlet_grad _log_softmax
    _prelu_kernel _prelu_kernel_backward _sample_dirichlet _softmax _standard_gamma
    _standard_gamma_grad bernoulli binomial cauchy complex cummax cumprod cumsum elu_backward
    exponential fill floor_divide full_like gelu geometric glu glu_backward
    hardshrink_backward hardsigmoid_backward hardswish hardswish_backward hardtanh_backward
    hash_tensor leaky_relu_backward linalg__powsum log_normal log_sigmoid_backward
    log_sigmoid_forward logcumsumexp mish_backward native_dropout ones_like poisson polar rand_like
    randint_like random renorm softplus_backward softshrink_backward trace uniform zero
""".split()
DTYPES = [torch.float32] * 6 + [torch.float64, torch.bfloat16, torch.float16, torch.complex64]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]
NUMBERS = [1, 1, 2, 2, 0.5, 0.5, -1, True]

# Accidents of one CPU kernel, which the rules do not copy.
ACCIDENTS = {
    "gelu_backward": "real forward raises",  # oneDNN neither broadcasts nor promotes
    "glu_backward": "expected grad_output to have size",  # it broadcasts, and CUDA does not
    "max": "numel",  # with `out=`, it gives the lowest number as the maximum of nothing
    "min": "numel",
    "native_dropout": "storage",  # it returns an empty input itself
    "std": "std_var_all",  # it cannot widen a half-precision input to the dtype of `out=`
    "var": "std_var_all",
}


def overloads():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()]
    found = {}
    for name, _, overload in (name.partition(".") for name in sorted(names) if "::" not in name):
        operator = getattr(getattr(aten, name), overload or "default")
        family = name if name.endswith("__") else name.removesuffix("_")
        found.setdefault(family, []).append(operator)
    tags = {torch.Tag.pointwise, getattr(torch.Tag, "reduction", None)}  # from torch 2.10
    return {
        family: dense
        for family, operators in found.items()
        if family in UNTAGGED or any(tags & set(operator.tags) for operator in operators)
        if family not in ("clone", "equal")
        if (dense := list(filter(has_dense_kernel, operators)))
    }


def has_dense_kernel(operator):
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    on_cpu = torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU")
    return on_cpu and not composite


class Arguments:
    """The arguments of one call, which mostly share a shape and a dtype."""

    def __init__(self, rng):
        self.rng = rng
        self.sizes = rng.choices([0, 1, 2, 3, 4], [1, 8, 8, 4, 4], k=rng.randint(0, 5))
        self.dtype = rng.choice(DTYPES)

    def tensor(self, name, *, written):
        rng, sizes = self.rng, self.sizes
        if not written and rng.random() < 0.3:
            sizes = [rng.choice([n, n, 1]) for n in sizes[rng.randint(0, len(sizes)) :]]
        dtype = self.dtype if rng.random() < 0.75 else rng.choice(DTYPES)
        dtype = torch.bool if name in ("condition", "mask") else dtype
        return T(*sizes, dtype=dtype, strides=self.strides(sizes, written), fill=1)

    def strides(self, sizes, written):
        order = list(reversed(range(len(sizes))))
        if self.rng.random() < 0.7:
            self.rng.shuffle(order)
        gaps = self.rng.choice([[1], [1], [1, 2], [1, 2] if written else [0, 1, 1]])
        strides, step = [0] * len(sizes), 1
        for dim in order:
            gap = self.rng.choice(gaps)
            strides[dim] = step * gap
            step *= max(sizes[dim], 1) * max(gap, 1)
        return strides

    def dim(self):
        return self.rng.randint(-len(self.sizes), len(self.sizes))

    def value(self, argument):
        rng, name, kind = self.rng, argument.name, str(argument.real_type)
        if argument.is_out:
            return T(0, dtype=torch.int64 if "indices" in name else self.dtype)
        if kind.startswith("Optional") and rng.random() < 0.4:
            return None
        if "Tensor" in kind:
            return self.tensor(name, written=argument.alias_info is not None)
        if name == "dim":
            return [self.dim() for _ in range(rng.randint(0, 2))] if "List" in kind else self.dim()
        choices = {
            "number": NUMBERS,
            "bool": [False, True],
            "int": [1, 2],
            "SymInt": [1, 2],
            "float": [0.25, 0.5],
            "ScalarType": DTYPES,
            "str": ["floor", "trunc"] if name == "rounding_mode" else ["none", "tanh"],
        }
        plain = kind.removeprefix("Optional[").removesuffix("]")
        return rng.choice(choices.get(plain, [None])) if name != "pin_memory" else None

    def call(self, operator):
        values = {argument: self.value(argument) for argument in operator._schema.arguments}
        values = {
            argument: value.blueprint(with_values=True) if isinstance(value, T) else value
            for argument, value in values.items()
        }
        args = tuple(value for argument, value in values.items() if not argument.kwarg_only)
        kwargs = {argument.name: value for argument, value in values.items() if argument.kwarg_only}
        return Call(operator, args, kwargs)


FAMILIES = overloads()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_the_cpu(family):
    disagreements = []
    for operator in FAMILIES[family]:
        rng = random.Random(str(operator))
        for _ in range(DRAWS):
            call = Arguments(rng).call(operator)
            real = observe(call, with_values=True)
            found = filter(None, (difference(real, fake) for fake in Ours().outcomes(call, "cpu")))
            first = next(found, None)
            if first and not (family in ACCIDENTS and ACCIDENTS[family] in first):
                disagreements.append(f"{operator}({call.arguments()}): {first}")
    assert not disagreements, "\n".join(disagreements)
