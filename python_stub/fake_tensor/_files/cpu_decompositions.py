"""What CUDA's own operators compute, in terms of operators that the CPU has.

Each gives the results that a user's code sees, and leaves out those that are only for backward.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten


def _attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> list[Tensor]:
    grouped = query.size(1) != key.size(1)
    return [F.scaled_dot_product_attention(query, key, value, enable_gqa=grouped, **options)]


def _causal_mask(query: Tensor, key: Tensor, shift: int = 0) -> Tensor:
    rows, columns = (torch.arange(each.size(2), device=each.device) for each in (query, key))
    return columns <= rows[:, None] + shift


def _flash(query: Tensor, key: Tensor, value: Tensor, is_causal: bool, **rest: Any) -> Any:
    """Its causal mask ends at the last key, where the others' starts at the first."""
    mask = _causal_mask(query, key, key.size(2) - query.size(2)) if is_causal else None
    options = {"attn_mask": mask, "dropout_p": rest["dropout_p"], "scale": rest["scale"]}
    return _attention(query, key, value, **options)


def _biased(
    query: Tensor, key: Tensor, value: Tensor, attn_bias: Tensor | None, **rest: Any
) -> Any:
    if attn_bias is not None and rest["is_causal"]:
        attn_bias, rest["is_causal"] = attn_bias.where(_causal_mask(query, key), -torch.inf), False
    options = {name: rest[name] for name in ("dropout_p", "is_causal", "scale")}
    return _attention(query, key, value, attn_mask=attn_bias, **options)


def _convolution(self: Tensor, weight: Tensor, bias: Tensor | None = None, **rest: Any) -> Tensor:
    geometry = [rest[name] for name in ("stride", "padding", "dilation")]
    extra = rest.get("output_padding")
    return aten.convolution(
        self, weight, bias, *geometry, bool(extra), extra or [0], rest["groups"]
    )


def _convolution_add_relu(z: Tensor, alpha: float | None, **rest: Any) -> Tensor:
    return _convolution(**rest).add(z, alpha=1 if alpha is None else alpha).relu()


def _rnn(input: Tensor, weight: list[Tensor], hx: Tensor, cx: Tensor | None, **rest: Any) -> Any:
    run = [torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru][rest["mode"]]
    options = [rest[name] for name in ("num_layers", "dropout", "train", "bidirectional")]
    state, has_biases = hx if cx is None else (hx, cx), rest["weight_stride0"] >= 4
    if rest["batch_sizes"]:
        return run(input, torch.tensor(rest["batch_sizes"]), state, weight, has_biases, *options)
    return run(input, state, weight, has_biases, *options, rest["batch_first"])


def _gates(side: str, count: int, arguments: dict[str, Any]) -> tuple[Tensor, ...]:
    gates, bias = arguments[f"{side}_gates"], arguments[f"{side}_bias"]
    return (gates if bias is None else gates + bias).chunk(count, 1)


def _lstm_cell(cx: Tensor, **rest: Any) -> list[Tensor]:
    i, f, g, o = map(torch.add, _gates("input", 4, rest), _gates("hidden", 4, rest))
    cy = f.sigmoid() * cx + i.sigmoid() * g.tanh()
    return [o.sigmoid() * cy.tanh(), cy]


def _gru_cell(hx: Tensor, **rest: Any) -> list[Tensor]:
    (xr, xz, xn), (hr, hz, hn) = _gates("input", 3, rest), _gates("hidden", 3, rest)
    candidate = (xn + (xr + hr).sigmoid() * hn).tanh()
    return [candidate.lerp(hx, (xz + hz).sigmoid())]


def _ctc_loss(log_probs: Tensor, targets: Tensor, blank: int, **rest: Any) -> list[Tensor]:
    lengths = rest["input_lengths"], rest["target_lengths"]
    return [F.ctc_loss(log_probs, targets, *lengths, blank, "none", rest["zero_infinity"])]


def _int4_product(self: Tensor, mat2: Tensor, qGroupSize: int, qScaleAndZeros: Tensor) -> Tensor:
    """This undoes the layout that dispatch/values/cpu_substitutes.cpp describes."""
    tiles, groups, _, words = mat2.shape
    nibbles = (
        mat2[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32, device=mat2.device)
    ) & 15
    # From (tile, group, row, lane, word, half of a byte, byte)
    nibbles = nibbles.reshape(tiles, groups, 8, 4, words, 2, 4).permute(0, 2, 1, 4, 6, 3, 5)
    scales, zeros = qScaleAndZeros.transpose(0, 1).split(1, dim=2)
    weight = (nibbles.reshape(8 * tiles, -1, qGroupSize) - 8) * scales + zeros
    return F.linear(self, weight.flatten(1))


def _by_name(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        schema = op._schema
        arguments = {each.name: each.default_value for each in schema.arguments}
        results = function(**arguments | dict(zip(arguments, args, strict=False)) | kwargs)
        if len(schema.returns) == 1:
            return results
        unused = schema.returns[len(results) :]
        return *results, *(torch.empty(0) if str(one.type) == "Tensor" else 0 for one in unused)

    return decompose


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_efficient_attention": _biased,
    "_scaled_dot_product_cudnn_attention": _biased,
    "cudnn_convolution": _convolution,
    "cudnn_convolution_transpose": _convolution,
    "cudnn_convolution_relu": lambda **arguments: _convolution(**arguments).relu(),
    "cudnn_convolution_add_relu": _convolution_add_relu,
    "cudnn_grid_sampler": lambda self, grid: F.grid_sample(self, grid, align_corners=True),
    "cudnn_affine_grid_generator": lambda theta, **sizes: F.affine_grid(
        theta, list(sizes.values()), align_corners=True
    ),
    "_cudnn_rnn": _rnn,
    "_cudnn_ctc_loss": _ctc_loss,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_weight_int4pack_mm": _int4_product,
}


_GIVE_SEVERAL = {"_cudnn_rnn": 3, "_thnn_fused_lstm_cell": 2}


def decomposition_of(node: Any) -> Callable[..., Any] | None:
    """None if there is none, or if the graph uses a result that it leaves out."""
    name = node.target.name().removeprefix("aten::")
    if name not in _FUNCTIONS:
        return torch._decomp.decomposition_table.get(node.target)
    used = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
    if max(used, default=0) >= _GIVE_SEVERAL.get(name, 1):
        return None
    return _by_name(node.target, _FUNCTIONS[name])
