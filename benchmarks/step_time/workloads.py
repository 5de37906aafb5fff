"""Runs, in a mode, the work behind each row of the published measurements."""

import csv
import itertools
import os
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F

from fake_tensor import FakeTensorMode

Row = dict[str, str]


class Result(NamedTuple):
    source: str
    gpu: str
    family: str
    """Rows of one family are held out together."""
    measured: float
    estimated: float
    kernels: Counter[tuple[int, float, float]]
    theirs: float = 0.0
    """The source's own prediction, if it has one."""


def _rows(path: Path) -> list[Row]:
    with path.open() as file:
        return list(csv.DictReader(file))


def _timed(
    gpu: str, work: Callable[[], Any], network: str | None = None, is_queued: bool = False
) -> tuple[float, Counter[tuple[int, float, float]]]:
    """Where the source timed only kernels, the work `is_queued` behind a long one."""
    with FakeTensorMode(gpu=gpu, unknown_values="assume", network=network) as mode:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        if is_queued:
            torch.zeros(2**31, device="cuda")
        mode._mode.profiler.take_kernels()
        start.record()
        work()
        end.record()
        kernels = (each[:3] for each in mode._mode.profiler.take_kernels())
        return start.elapsed_time(end) / 1000, Counter(kernels)


def _vision_step(model: torch.nn.Module, images: torch.Tensor) -> None:
    with torch.set_grad_enabled(model.training), torch.autocast("cuda"):
        output = model(images)
    if model.training:
        (output[0] if isinstance(output, tuple) else output).float().sum().backward()
        torch.optim.SGD(model.parameters(), momentum=0.9).step()
        model.zero_grad()


def timm_models(folder: Path) -> Iterator[Result]:
    import timm

    rows = sorted(_rows(folder / "timm_step_time.csv"), key=lambda row: row["model"])
    for name, own in itertools.groupby(rows, lambda row: row["model"]):
        if not timm.is_model(name):
            continue
        with FakeTensorMode(unknown_values="assume"):
            with torch.device("cuda"):
                model = timm.create_model(name)
            for row in own:
                if row["gpu"] == "3090" and row["layout"] == "nhwc":
                    continue
                layout = torch.channels_last if row["layout"] == "nhwc" else torch.contiguous_format
                model.to("cuda", memory_format=layout).train(row["task"] == "train")
                size = int(row["batch"]), 3, int(row["img_size"]), int(row["img_size"])
                images = torch.empty(size, device="cuda", memory_format=layout)
                gpu = row["gpu"].replace("pro6000maxq", "PRO 6000")
                family = re.sub(r"^tf_|[^a-z].*", "", name.removeprefix("tf_"))
                time = _timed(gpu, partial(_vision_step, model, images))
                yield Result(
                    f"timm, {row['task']}", gpu, family, float(row["step_ms"]) / 1000, *time
                )


def _language_model(name: str) -> torch.nn.Module | None:
    """The sizes are those of NeuSight's paper. Its Switch Transformer is not described in full."""
    import transformers as hf

    gpt = {"gpt2_large": (36, 20, 1280), "gpt3_xl": (24, 24, 3072), "gpt3_27": (32, 32, 2560)}
    eager = {"attn_implementation": "eager"}
    if name in gpt:
        sizes = dict(zip(("n_layer", "n_head", "n_embd"), gpt[name], strict=True))
        return hf.GPT2LMHeadModel(hf.GPT2Config(n_positions=2048, **sizes, **eager))
    if name == "opt_13":
        sizes = {"hidden_size": 2048, "ffn_dim": 8192, "num_attention_heads": 32}
        return hf.OPTForCausalLM(hf.OPTConfig(num_hidden_layers=24, **sizes, **eager))
    if name == "bert_large":
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
        return hf.BertModel(hf.BertConfig(num_hidden_layers=24, **sizes, **eager))
    return None


def _language_step(model: torch.nn.Module, tokens: torch.Tensor) -> None:
    with torch.set_grad_enabled(model.training):
        output = model(tokens)[0]
    if model.training:
        output.sum().backward()


def neusight_models(folder: Path) -> Iterator[Result]:
    """Its rows with one GPU and no compiler. Pascal's GPUs have no profile."""
    for row in _rows(folder / "neusight_models.csv"):
        if row["option"] or not re.search("A100|H100|L4|T4|V100", row["gpu"]):
            continue
        with FakeTensorMode(), torch.device("cuda"):
            model = _language_model(row["model"])
            tokens = torch.randint(1000, (int(row["batch"]), int(row["seqlen"])))
        if model is not None:
            time = _timed(
                row["gpu"], partial(_language_step, model.train(row["mode"] == "train"), tokens)
            )
            measured, theirs = (float(row[key]) / 1000 for key in ("measured_ms", "neusight_ms"))
            yield Result("NeuSight", row["gpu"], row["model"], measured, *time, theirs)


def _layer_without_attention(row: Row) -> None:
    shards, tokens = int(row["num_tensor_parallel_workers"]), int(row["num_tokens"])
    width, hidden = int(row["n_embd"]), int(row["n_expanded_embd"]) // shards
    head = width // int(row["n_head"])
    new = partial(torch.empty, device="cuda", dtype=torch.half)
    x = F.rms_norm(new(tokens, width), (width,), new(width))
    F.linear(x, new(width // shards + 2 * head * max(int(row["n_kv_head"]) // shards, 1), width))
    x + F.linear(new(tokens, width // shards), new(width, width // shards))
    if row["use_gated_mlp"] == "True":
        inner = torch.mul(*F.linear(x, new(2 * hidden, width)).chunk(2, -1))  # theirs is fused too
    else:
        inner = F.gelu(F.linear(x, new(hidden, width)))
    F.linear(inner, new(width, hidden))


def vidur_layers(folder: Path) -> Iterator[Result]:
    for row in _rows(folder / "vidur_layers.csv"):
        if row["gpu"] != "a40":
            measured = sum(float(ms or 0) for key, ms in row.items() if key.endswith("_ms")) / 1000
            time = _timed(row["gpu"], partial(_layer_without_attention, row), is_queued=True)
            yield Result("Vidur, layers", row["gpu"], row["model"], measured, *time)


def _collective(row: Row) -> None:
    buffer = torch.empty(int(row["size"]), dtype=torch.uint8, device="cuda")
    dist.all_reduce(buffer) if row["collective"] == "all_reduce" else dist.send(buffer, 1)


def vidur_collectives(folder: Path) -> Iterator[Result]:
    """Its machines with a switch between all the GPUs of a node, as the profiles have.

    Its network is not stated. So every other row tells the rate that each layout of ranks had, and
    the errors are those of the rows in between.
    """
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def layout(row: Row) -> tuple[str, ...]:
        return row["machine"], row["collective"], row["workers"], row["per_node"]

    rows = [x for x in _rows(folder / "vidur_collectives.csv") if x["machine"].endswith("dgx")]
    for (machine, _, workers, per_node), own in itertools.groupby(sorted(rows, key=layout), layout):
        os.environ["LOCAL_WORLD_SIZE"] = per_node
        dist.init_process_group("fake", rank=0, world_size=int(workers), store=FakeStore())
        source = f"Vidur, collectives {'in a node' if workers == per_node else 'between nodes'}"
        gpu, alike = machine.removesuffix("_dgx"), list(own)

        def run(row: Row, gigabits: float, gpu: str = gpu, source: str = source) -> Result:
            time = _timed(gpu, partial(_collective, row), f"{gigabits}Gb/s")
            return Result(source, gpu, "", float(row["median_ms"]) / 1000, *time)

        rate = 100.0
        for _ in range(5 * (workers != per_node)):
            tried = (run(row, rate) for row in alike[::2])
            rate *= statistics.median(each.estimated / each.measured for each in tried)
        yield from (run(row, rate) for row in alike[1::2])
        dist.destroy_process_group()


WORKLOADS = (timm_models, neusight_models, vidur_layers, vidur_collectives)
