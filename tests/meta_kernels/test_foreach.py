"""Foreach operators, fused optimizers and gradient scaling."""

import pytest
import torch

import fake_tensor
from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

LONG = torch.int64
LIST = [T(2, 3), T(4)]
BFLOAT16 = [T(2, 3, dtype=torch.bfloat16), T(4, dtype=torch.bfloat16)]
# Contiguous, but not with the strides that a pointwise kernel would give its output.
ODD = T(1, 3, strides=(7, 1))

test_foreach = run(
    agrees(aten._foreach_add, [ODD], [ODD]),
    cuda_gives([ODD], aten._foreach_add, [ODD], [ODD]),
    cuda_gives([ODD], aten._foreach_mul, [ODD], [2.0]),
    cuda_gives([ODD], aten._foreach_pow, 2.0, [ODD]),
    cuda_gives([T(1, 3)], aten._foreach_add, [ODD], [T(1, 3, dtype=LONG)]),
    cuda_gives([T(3)], aten._foreach_mul, [T(3, dtype=LONG)], 0.5),
    cuda_gives([T(3)], aten._foreach_sqrt, [T(3, dtype=LONG)]),
    cuda_gives([T(), T()], aten._foreach_norm, LIST),
    cuda_rejects("same number of tensors", aten._foreach_add_, LIST, LIST[:1]),
    cuda_rejects("same number of elements", aten._foreach_add_, LIST, [1.0]),
    cuda_rejects("cast", aten._foreach_mul_, [T(3, dtype=LONG)], 0.5),
    agrees(aten._foreach_addcmul, LIST, LIST, BFLOAT16, T(2)),
    agrees(aten._foreach_addcdiv_, LIST, LIST, LIST, T(2)),
    cuda_gives(LIST, aten._foreach_addcdiv, LIST, LIST, LIST, T(2, cpu=True)),
    rejects("scalars", aten._foreach_addcmul, LIST, LIST, LIST, T(3)),
)


def adam(parameters, gradients, state):
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0.0, "eps": 1e-8}
    steps = [torch.ones((), device=each.device) for each in parameters]
    squares = [each.clone() for each in state]
    torch._fused_adam_(
        parameters, gradients, state, squares, [], steps, amsgrad=False, maximize=False, **options
    )
    return parameters


def step(optimizer, parameters, gradients, **options):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    optimizer(parameters, lr=0.1, fused=True, **options).step()
    return parameters


test_fused_optimizers = run(
    agrees(adam, LIST, LIST, LIST),
    rejects("BFloat16", adam, LIST, BFLOAT16, LIST),
    cuda_gives(LIST, adam, LIST, LIST, BFLOAT16),
    cuda_rejects("same dtype, device, and layout", adam, LIST, BFLOAT16, LIST),
    cuda_rejects("and layout", adam, [T(2, 3)], [T(2, 3, order="reversed")], [T(2, 3)]),
    agrees(step, torch.optim.Adagrad, LIST, LIST),
    cuda_gives(LIST, step, torch.optim.AdamW, LIST, LIST, amsgrad=True),
    cuda_gives(LIST, step, torch.optim.SGD, LIST, LIST, momentum=0.9),
)

unscale = aten._amp_foreach_non_finite_check_and_unscale_
test_gradient_scaling = run(
    agrees(unscale, LIST, T(1), T()),
    rejects("found_inf must be a 1-element", unscale, LIST, T(2), T()),
    agrees(aten._amp_update_scale_, T(), T(dtype=torch.int32), T(), 2.0, 0.5, 10),
    rejects("growth_tracker must be", aten._amp_update_scale_, T(), T(), T(), 2.0, 0.5, 10),
)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_backward_notices_a_foreach_write(device):
    with fake_tensor.FakeTensorMode():
        result = torch.ones(3, device=device, requires_grad=True).exp()
        with torch.no_grad():
            torch._foreach_mul_([result], 2.0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()
