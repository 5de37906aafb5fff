"""transformers' Llama-3 8B, beside PyTorch's modes and a real model as deep but 16 wide."""

import time

import torch

from benchmarks.report import TURNS, Figure, at_least, at_most, ratio, table
from benchmarks.sides import PEERS, Side, in_new_process

REPEATS = 5
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
NARROW = {
    "hidden_size": 16,
    "intermediate_size": 56,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 128,
}


def llama_8b() -> list[Figure]:
    sides = [Side.OURS, *PEERS, Side.REAL]
    # The sides take turns, so that a machine whose speed drifts favours none of them.
    turns = [{side: in_new_process(_milliseconds, side) for side in sides} for _ in range(TURNS)]
    figures = []
    rows: list[list[str | float]] = []
    for name in turns[0][Side.OURS]:
        times = [{side: turn[side][name] for side in sides} for turn in turns]
        rows.append([name, *(min(turn[side] for turn in times) for side in sides)])
        figures += _ratios(f"Llama-3 8B, {name}", times)
    print(table(["Llama-3 8B, ms", *(side.value for side in sides)], rows), flush=True)
    return figures


def building_70b() -> list[Figure]:
    sides = (Side.OURS, Side.META)
    turns = [[in_new_process(_seconds_to_build, side) for side in sides] for _ in range(TURNS)]
    ours, meta = map(min, zip(*turns, strict=True))
    print(f"Building Llama-3 70B: {ours:.2f} s, and {meta:.2f} s on the meta device\n", flush=True)
    return [
        at_most(1, "Building Llama-3 70B, with its draws kept", "time / meta time", ours / meta)
    ]


def _seconds_to_build(side: Side) -> float:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
    config = LlamaConfig(num_hidden_layers=80, **LLAMA_8B | sizes)
    device = "meta" if side is Side.META else "cpu"
    times = []
    with side.entered(), torch.device(device):
        for _ in range(REPEATS):
            start = time.perf_counter()
            model = LlamaForCausalLM(config)
            if side is Side.META:
                model.initialize_weights()  # on this device, transformers leaves that for later
            times.append(time.perf_counter() - start)
    side.check(model.lm_head.weight, (config.vocab_size, config.hidden_size), device)
    return min(times)


def _ratios(work: str, turns: list[dict[Side, float]]) -> list[Figure]:
    peer = min(PEERS, key=turns[0].__getitem__)
    return [
        at_least(20, work, f"speed-up on {peer.value}", ratio(turns, peer, Side.OURS)),
        at_most(1, work, "time / real width-16 time", ratio(turns, Side.OURS, Side.REAL)),
    ]


def _milliseconds(side: Side) -> dict[str, float]:
    from transformers import LlamaConfig, LlamaForCausalLM

    real = side is Side.REAL
    config = LlamaConfig(num_hidden_layers=32, **(NARROW if real else LLAMA_8B))
    length = 8 if real else 2048
    # Without a driver, PyTorch's modes cannot run backward on cuda.
    device = "cpu" if side in PEERS else side.device
    torch.set_default_dtype(torch.float32 if real else torch.bfloat16)

    times: dict[str, float] = {}
    with side.entered():
        with torch.device(device):
            model = LlamaForCausalLM(config)
            tokens = torch.randint(config.vocab_size, (1, length))
        for name, backward in (("forward and backward", True), ("forward", False)):
            with torch.set_grad_enabled(backward):
                shape = 1, length, config.vocab_size
                first, *others = (_step(side, model, tokens, shape) for _ in range(REPEATS + 1))
            times |= {f"{name}, first call": first} if backward else {}
            times[f"{name}, repeated"] = min(others)
    return times


def _step(
    side: Side, model: torch.nn.Module, tokens: torch.Tensor, shape: tuple[int, ...]
) -> float:
    model.zero_grad()
    start = time.perf_counter()
    logits = model(tokens).logits
    if torch.is_grad_enabled():
        logits.sum().backward()
    seconds = time.perf_counter() - start

    side.check(logits, shape, str(tokens.device))
    if torch.is_grad_enabled():
        for parameter in model.parameters():
            assert parameter.grad is not None
            side.check(parameter.grad, tuple(parameter.shape), str(tokens.device))
    return seconds * 1e3
