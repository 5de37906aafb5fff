import torch

from tests.meta_kernels.examples import T, agrees, aten, rejects, run

X = T(2, 3, 4, order="reversed", grad=True)
INT = torch.int32
ON = T(1, dtype=torch.int64, fill=1)

per_tensor = torch.fake_quantize_per_tensor_affine
per_channel = torch.fake_quantize_per_channel_affine
learn_per_tensor = aten._fake_quantize_learnable_per_tensor_affine
learn_per_channel = aten._fake_quantize_learnable_per_channel_affine


def observe(x, on, low, high, scale, zero_point, *, per_row=False):
    return torch.fused_moving_avg_obs_fake_quant(
        x, on, on, low, high, scale, zero_point, 0.01, 0, 255, 0, per_row
    )


test_examples = run(
    agrees(per_tensor, X, 0.1, 0, 0, 255),
    agrees(per_tensor, X, T(1), T(1, dtype=INT), 0, 255),
    rejects("`zero_point` must be between", per_tensor, X, 0.1, -1, 0, 255),
    rejects("`quant_min` should be less", per_tensor, X, T(1), T(1, dtype=INT), 5, 0),
    agrees(per_channel, X, T(3), T(3, dtype=INT), 1, 0, 255),
    rejects("size|dimensions", per_channel, X, T(4), T(4, dtype=INT), 1, 0, 255),
    agrees(learn_per_tensor, X, T(1, grad=True), T(1, grad=True), 0, 255),
    agrees(learn_per_channel, X, T(3, grad=True), T(3, grad=True), 1, 0, 255),
    agrees(observe, X, ON, T(), T(), T(1), T(1, dtype=INT)),
    agrees(observe, X, ON, T(2), T(2), T(2), T(2, dtype=INT), per_row=True),
)
