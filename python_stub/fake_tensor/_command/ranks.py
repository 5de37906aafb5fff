"""Which ranks of a job run, and how they find each other.

All ranks of a small job run. Of a larger one the first and the last do, and another is started when
one of those waits for something that only it can send.
"""

import dataclasses
import functools
import inspect
import json
import os
import re
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .._core import children
from .._core.startup.sitecustomize import MACHINE, RANK, chosen_ranks
from .._distributed import ranks
from .._mode import FakeTensorMode
from .._patching.functions import Function
from . import journal, processes

MOST_RANKS = 64
_IN_A_SMALL_JOB = 8
_BYTES_OF_A_PROCESS = 2**30
_SECONDS_TO_APPEAR = 1
_SECONDS_TO_IMPORT = 60
TORCHRUN = {
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "29500",
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
    "TORCHELASTIC_USE_AGENT_STORE": "False",
}


@dataclasses.dataclass
class Process:
    """How this one was started, which is how it starts another rank."""

    machine: dict[str, Any]
    words: list[str]
    mode: FakeTensorMode | None = None
    folder: str = dataclasses.field(default_factory=os.getcwd)
    variables: dict[str, str] = dataclasses.field(default_factory=lambda: dict(os.environ))
    joined: tuple[int, int] | None = None
    """Its rank and the world size, from its first `init_process_group`."""


this = Process({}, [])


def room_for_processes() -> int:
    """How many more this host has the memory for."""
    [available] = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    return int(available) * 1024 // _BYTES_OF_A_PROCESS


def most_that_fit() -> int:
    """How many ranks this host can run at once."""
    return max(2, min(_IN_A_SMALL_JOB, room_for_processes()))


def variables(rank: int, per_node: int, size: int) -> dict[str, str]:
    """Those of torchrun that differ between ranks."""
    node, local = divmod(rank, per_node)
    numbers = {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": node}
    numbers |= {"WORLD_SIZE": size, "ROLE_WORLD_SIZE": size, "LOCAL_WORLD_SIZE": per_node}
    numbers |= {"GROUP_WORLD_SIZE": size // per_node, "NODE_RANK": node}
    return {name: str(number) for name, number in numbers.items()}


def _per_node(size: int) -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or min(size, torch.cuda.device_count()))


def _start(store: Any, job: str, size: int, rank: int) -> None:
    if rank in _running(job) or len(_running(job)) >= MOST_RANKS:
        return
    is_first = store.add(f"{job}/starts/{rank}", 1) == 1
    journal.append(f"running {job}", rank)
    if is_first:
        own = variables(rank, _per_node(size), size)
        words = [re.sub(r"(?<=^--local.rank=)\d+", own["LOCAL_RANK"], x) for x in this.words]
        own |= {MACHINE: json.dumps(this.machine | {"is_needed": True}), RANK: ""}
        child = subprocess.Popen(words, env=TORCHRUN | this.variables | own, cwd=this.folder)
        journal.append("started", {"process": child.pid, "rank": rank, "time": time.monotonic()})


def _running(job: str) -> list[int]:
    return sorted(set(journal.read(f"running {job}")))


def _has_ended(rank: int) -> bool:
    started = [row["process"] for row in journal.read("started") if row["rank"] == rank]
    return not any(map(processes.is_alive, started)) if started else not _others_may_join()


def _others_may_join() -> bool:
    """Whether some process is on its way to `init_process_group`, for all that can be told."""
    passed = {os.getpid(), *processes.ancestors(os.getpid()), *journal.read("joined")}
    on_machine = journal.read("processes")

    def may_join(process: int, since: float) -> bool:
        if process in passed or not processes.is_alive(process):
            return False
        is_helper = b"resource_tracker" in Path(f"/proc/{process}/cmdline").read_bytes()
        is_new = time.monotonic() - since < _SECONDS_TO_IMPORT
        return process in on_machine or (is_new and not is_helper)

    return any(may_join(row["process"], row["time"]) for row in journal.read("started"))


def _those_that_come(store: Any, rank: int, size: int) -> list[int]:
    """Where no launcher has given out the ranks, only waiting tells which there are."""
    store.append("came", f"{rank} ")
    start = time.monotonic()
    while len(store.get("came").split()) < size and not store.check(["all that came"]):
        if time.monotonic() - start > _SECONDS_TO_APPEAR and not _others_may_join():
            break
        time.sleep(0.02)
    came = sorted(map(int, store.compare_set("all that came", "", store.get("came")).split()))
    # One node's ranks are missed where they end too early, and are no part of a larger job.
    is_whole = size <= torch.cuda.device_count() and len(came) > 1
    return list(range(size)) if is_whole else sorted({*came, rank})


def init_process_group(original: Function, *args: Any, **kwargs: Any) -> None:
    """The ranks meet in the run's own store, since any other would wait for all of them."""
    bound = inspect.signature(original).bind(*args, **kwargs)
    given = bound.arguments
    address = given.get("init_method") or "env://"
    query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(address).query))

    def number(name: str, default: int) -> int:
        is_given = given.get(name, -1) >= 0
        return (
            given[name]
            if is_given
            else int(query.get(name) or os.environ.get(name.upper()) or default)
        )

    if dist.is_initialized():
        return original(*args, **kwargs)
    rank, size = number("rank", 0), number("world_size", 1)
    this.joined = this.joined or (rank, size)
    attempt = (os.environ.get(x, "") for x in ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"))
    job = " ".join([str(this.machine["launch"]), *attempt, str(size)]).replace("/", "")
    shared = dist.FileStore(str(journal.folder / "store"), -1)
    store = dist.PrefixStore(f"{job}/{shared.add(f'{job}/joins/{rank}', 1)}", shared)
    is_launched = this.machine["rank"] is not None or "LOCAL_RANK" in os.environ
    running = (
        chosen_ranks(this.machine, size) if is_launched else _those_that_come(store, rank, size)
    )
    journal.append("joined", os.getpid())
    if len(running) == size:
        ranks.join(store, rank, has_ended=_has_ended)
    else:
        start = functools.partial(_start, shared, job, size) if is_launched else lambda _: None
        # The launcher has started those of its own node.
        for each in {*running, rank}:
            is_here = each == rank or each < _per_node(size) or this.machine["starts_ranks"]
            journal.append(f"running {job}", each) if is_here or not is_launched else start(each)
        ranks.join(store, rank, running=lambda: _running(job), start=start, has_ended=_has_ended)
    given.update(init_method=None, store=store, rank=rank, world_size=size)
    return original(*bound.args, **bound.kwargs)


def launch_agent(original: Function, config: Any, *args: Any, **kwargs: Any) -> Any:
    """torchrun would wait for the other nodes. It runs as the only one, and its ranks are told."""
    machine = this.machine | {
        "launch": os.getpid(),
        "nodes": max(config.min_nodes, this.machine["nodes"]),
    }
    if config.max_nodes > 1:
        config.min_nodes = config.max_nodes = 1
        config.rdzv_backend, config.rdzv_endpoint, config.local_addr = (
            "c10d",
            "127.0.0.1:0",
            "127.0.0.1",
        )
        config.rdzv_configs = {}
    before = children.put_on(machine)
    try:
        return original(config, *args, **kwargs)
    finally:
        children.put_back(before)


def start_all(per_node: int, size: int, chosen: list[int]) -> None:
    """For --nproc-per-node. It returns in one process for each rank, the first in this one."""
    os.environ.update(TORCHRUN | dict(os.environ))
    sys.stdout.flush()
    rank = next((each for each in chosen[1:] if os.fork() == 0), chosen[0])
    os.environ.update(variables(rank, per_node, size))
