"""The other ranks of a job. Each one that runs is a process, and objects pass through the journal.

The first and the last rank run from the start. Another is started when its object is waited for.
"""

import contextlib
import fcntl
import hashlib
import inspect
import io
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from .. import _C
from .._core.scopes import for_real
from .._distributed.ranks import ranks_and_nodes
from .._patching.functions import Function
from . import journal, processes
from .startup.sitecustomize import CLAIM

_MOST_ELEMENTS_SENT = 4096

chosen: list[int] | None = None
"""From --ranks."""
program: list[str] = []
"""This process's script or module, and its arguments."""
start_folder = os.getcwd()
is_launched = False
"""Whether a launcher gave this process its rank, so that the same program can be another."""
_popen = subprocess.Popen
_counts: Counter[str] = Counter()


def variables(rank: int, per_node: int, size: int) -> dict[str, str]:
    """Those of torchrun that differ between ranks."""
    node, local = divmod(rank, per_node)
    numbers = {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": node}
    numbers |= {"WORLD_SIZE": size, "ROLE_WORLD_SIZE": size, "LOCAL_WORLD_SIZE": per_node}
    return {name: str(n) for name, n in (numbers | {"GROUP_WORLD_SIZE": size // per_node}).items()}


def rank_in(environment: Mapping[str, str]) -> int:
    return int(environment.get("RANK") or environment.get("LOCAL_RANK") or 0)


def claim(rank: int) -> int | None:
    """A descriptor whose lock says that the rank is running, or None if somebody has started it."""
    draft = journal.folder / f"draft-{os.getpid()}"
    descriptor = os.open(draft, os.O_CREAT | os.O_WRONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        os.link(draft, journal.folder / f"rank-{rank}")
    except FileExistsError:
        os.close(descriptor)
        return None
    finally:
        draft.unlink()
    return descriptor


def started() -> list[int]:
    return sorted(int(path.name[len("rank-") :]) for path in journal.folder.glob("rank-*"))


def is_running(rank: int) -> bool:
    with contextlib.suppress(FileNotFoundError), open(journal.folder / f"rank-{rank}") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _as_rank(descriptor: int, words: list[str], options: dict[str, Any]) -> dict[str, Any]:
    command = [sys.executable, "-m", "fake_tensor._command.rank", str(journal.folder), *words]
    environment = {**options["env"], CLAIM: str(descriptor)}
    return options | {"args": command, "env": environment, "pass_fds": [descriptor]}


def take_claim() -> None:
    """So that the script's own children do not keep the rank alive."""
    os.set_inheritable(int(os.environ.pop(CLAIM)), False)


def start(rank: int) -> None:
    descriptor = claim(rank)
    if descriptor is None:
        return
    size = int(os.environ.get("WORLD_SIZE", 1))
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE") or min(size, torch.cuda.device_count()))
    own = variables(rank, per_node, size)
    words = [re.sub(r"(?<=^--local.rank=)\d+", own["LOCAL_RANK"], word) for word in program]
    _popen(**_as_rank(descriptor, words, {"env": os.environ | own, "cwd": start_folder}))
    os.close(descriptor)


def start_child(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """A launcher, such as Lightning's or torchrun, starts a Python process for each rank."""
    global is_launched
    options = dict(inspect.signature(original).bind(self, *args, **kwargs).arguments)
    words, given = options["args"], options.get("env") or {}
    is_new_rank = given.get("LOCAL_RANK") not in (None, os.environ.get("LOCAL_RANK"))
    is_python = isinstance(words, list | tuple) and "python" in os.path.basename(words[0])
    if not (is_new_rank and is_python) or CLAIM in given:
        processes.check_start(words)
        if kwargs.get("env") is not None and all(isinstance(name, str) for name in given):
            kwargs["env"] = processes.watched(given)
        return original(self, *args, **kwargs)
    if "LOCAL_RANK" in os.environ:
        is_launched = True
        claim(rank_in(os.environ))
    rank = rank_in(given)
    last = int(given.get("LOCAL_WORLD_SIZE") or given.get("WORLD_SIZE") or 1) - 1
    is_wanted = int(given["LOCAL_RANK"]) in (0, last) if chosen is None else rank in chosen
    descriptor = claim(rank) if is_wanted else None
    if descriptor is None:
        return original(**options | {"args": ["true"]})
    words = [str(word) for word in words[1:]]
    while words[0].startswith("-") and words[0] != "-m":
        del words[0]
    original(**_as_rank(descriptor, words, options))
    os.close(descriptor)


def _next_name(*what: object) -> str:
    """The ranks make the same calls in the same order, and so agree on it."""
    key = repr(what)
    _counts[key] += 1
    return f"message-{hashlib.sha256(key.encode()).hexdigest()[:16]}-{_counts[key]}"


def _send(name: str, objects: list[Any]) -> None:
    stream = io.BytesIO()
    torch.save(objects, stream)
    journal.post(name, stream.getvalue())


def _wait_for(name: str, rank: int) -> bool:
    while not (journal.folder / name).exists() and is_running(rank):
        time.sleep(0.005)
    return (journal.folder / name).exists()


def _receive(name: str, sender: int) -> list[Any] | None:
    if is_launched:
        start(sender)
    return (
        torch.load(journal.folder / name, weights_only=False) if _wait_for(name, sender) else None
    )


def _members(group: Any) -> list[int]:
    is_member = dist.get_rank(group) >= 0
    return dist.get_process_group_ranks(group or dist.group.WORLD) if is_member else []


def _rank_named(options: dict[str, Any], role: str) -> int:
    if options.get(f"group_{role}") is not None:
        return _members(options.get("group"))[options[f"group_{role}"]]
    return options.get(role) or 0


def by_keyword(handler: Function) -> Function:
    """PyTorch's decorators hide the parameters, so the handler could not name them."""

    def bound(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return handler(original, **inspect.signature(original).bind(*args, **kwargs).arguments)

    return bound


def broadcast_objects(_original: Function, object_list: list[Any], **options: Any) -> None:
    """With no sender, a rank keeps its own objects, as the ranks are taken to be alike."""
    if members := _members(options.get("group")):
        sender = _rank_named(options, "src")
        name = _next_name("broadcast", members, sender)
        if sender == dist.get_rank():
            _send(name, object_list)
        else:
            object_list[:] = _receive(name, sender) or object_list


def broadcast(original: Function, tensor: torch.Tensor, **options: Any) -> Any:
    """Small integers, such as sizes and seeds, come from a sender that runs anyway."""
    work = original(tensor, **options)
    members = _members(options.get("group"))
    is_small = 0 < tensor.numel() <= _MOST_ELEMENTS_SENT and not tensor.is_floating_point()
    if members and is_small and _C.is_fake(tensor):
        sender = _rank_named(options, "src")
        name = _next_name("tensor", members, sender)
        if sender == dist.get_rank():
            _send(name, [_C.read(tensor)])
        elif _wait_for(name, sender):
            with for_real():
                [values] = torch.load(journal.folder / name)
            if values is not None:
                _C.receive(tensor, values)
    return work


def scatter_objects(
    original: Function, scatter_object_output_list: list[Any], **options: Any
) -> None:
    if members := _members(options.get("group")):
        objects = list(options.get("scatter_object_input_list") or [None] * len(members))
        broadcast_objects(original, objects, **options)
        scatter_object_output_list[0] = objects[members.index(dist.get_rank())]


def send_objects(_original: Function, object_list: list[Any], **options: Any) -> None:
    _send(_next_name("send", dist.get_rank(), _rank_named(options, "dst")), object_list)


def receive_objects(_original: Function, object_list: list[Any], **options: Any) -> int:
    sender = _rank_named(options, "src")
    objects = _receive(_next_name("send", sender, dist.get_rank()), sender)
    if objects is None:
        raise RuntimeError(
            f"recv_object_list: rank {sender} has ended or does not run, so its objects never "
            "came. Start the job with --nproc-per-node."
        )
    object_list[:] = objects
    return sender


def barrier(original: Function, **options: Any) -> Any:
    """So that a rank finds the files that another wrote before it."""
    members = _members(options.get("group"))
    if len(members) > 1 and (mode := _C.current_mode()):  # NCCL's barrier is an all-reduce
        group = options.get("group") or dist.group.WORLD
        mode.connect(_C.current_device(), *ranks_and_nodes(group))
    name = _next_name("barrier", members)
    journal.post(f"{name}-{dist.get_rank()}", b"")
    for rank in set(started()).intersection(members):
        _wait_for(f"{name}-{rank}", rank)
    return original(**options)
