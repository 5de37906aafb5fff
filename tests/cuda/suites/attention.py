"""The backend that scaled_dot_product_attention chooses, for seeded random problems."""

import contextlib
import random
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.cuda import meter

BACKENDS = ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH", "CUDNN_ATTENTION"]


def _problem(chance):
    def usually(value, *others):
        return value if chance.random() < 0.75 else chance.choice(others)

    features, queries = usually(64, 4, 20, 72, 128, 160, 192, 224, 256, 320), usually(128, 1, 77)
    return {
        "dtype": usually("bfloat16", "float16", "float16", "float32", "float64"),
        "features": features,
        "value_features": usually(features, features, 64, 128),
        "queries": queries,
        "keys": usually(queries, 1, 77, 256),
        "key_heads": usually(8, 2, 2, 1),
        "enable_gqa": usually(True, True, False),
        "batched": usually(True, True, True, False),
        "mask": usually(None, [], [1, 1], [2, 8], [8], "trained"),
        "dropout": usually(0.0, 0.1, 0.125),
        "causal": usually(False, True),
        "trains": usually(True, False),
        "step": usually(1, 1, 1, 2),
        "order": usually(
            None, *[chance.sample(BACKENDS, n) for n in (2, 4)], BACKENDS[:3], BACKENDS
        ),
    }


def _choose(p):
    # Unlike attention itself, _fused_sdp_choice forgets that inputs with no batch need gradients.
    def make(*sizes, grad=p["trains"] and p["batched"]):
        whole = torch.empty(sizes, dtype=getattr(torch, p["dtype"]), device="cuda")
        return whole.requires_grad_(grad)

    query = make(2, 8, p["queries"], p["features"] * p["step"])[..., :: p["step"]]
    key, value = (make(2, p["key_heads"], p["keys"], p[n]) for n in ("features", "value_features"))
    if not p["batched"]:
        query, key, value = query[0], key[0], value[0]
    mask = None
    if p["mask"] is not None:
        trained = p["mask"] == "trained"
        mask = make(*([2, 8] if trained else p["mask"]), p["queries"], p["keys"], grad=trained)
    options = mask, p["dropout"], p["causal"] and mask is None
    order = p["order"] and [getattr(SDPBackend, name) for name in p["order"]]
    with sdpa_kernel(order, set_priority=True) if order else contextlib.nullcontext():
        choice = torch._fused_sdp_choice(query, key, value, *options, enable_gqa=p["enable_gqa"])
    return SDPBackend(choice).name


def _answer(problems):
    answer = {"refusal": None}
    with meter.machine():
        # PyTorch settles its default order in the first call, whatever order was asked for.
        torch._fused_sdp_choice(*[torch.empty(1, 1, 8, 8, device="cuda")] * 3)
        for problem in problems:
            try:
                answer[str(problem)] = _choose(problem)
            except RuntimeError:
                answer[str(problem)] = "no kernel"
    return [answer]


def questions():
    chance = random.Random(0)
    return {
        f"problems {number}": {"choices": partial(_answer, [_problem(chance) for _ in range(100)])}
        for number in range(20)
    }
