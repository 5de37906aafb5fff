"""Seeded sequences of requests, and all that `memory_stats` and a snapshot say along the way."""

import contextlib
import random
import re
from functools import partial

import torch

from tests.cuda import meter

# Each option that changes what is reserved, and one that does not.
SETTINGS = [
    "expandable_segments:False",
    "expandable_segments:True",
    "expandable_segments:True,expandable_segments_reserve:0.25",
    "large_segment_size_mb:64",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:[2:8,64:0,128:2,>:16]",
    "garbage_collection_threshold:0.5",
    "throw_on_cudamalloc_oom:True",
    "release_lock_on_cudamalloc:True,pinned_use_background_threads:False",
    # These come last, since they leave PyTorch's count of oversize segments wrong.
    "max_split_size_mb:64",
    "max_split_size_mb:128,max_non_split_rounding_mb:256",
    "expandable_segments:True,max_split_size_mb:64",
    "garbage_collection_threshold:0.2,max_split_size_mb:64",
]
DEFAULTS = (
    "expandable_segments:False,large_segment_size_mb:20,expandable_segments_reserve:1.125,"
    "throw_on_cudamalloc_oom:False,release_lock_on_cudamalloc:False"
)
POOLS = [{}, {"use_on_oom": True}, {"no_split": True}, {"use_on_oom": True, "no_split": True}]
# Each value is tried with each option.
OPTIONS = """backend expandable_segments expandable_segment garbage_collection_threshold
graph_capture_record_stream_reuse large_segment_size_mb max_non_split_rounding_mb max_split_size_mb
per_process_memory_fraction pinned_free_catch_all pinned_max_cached_size_mb
pinned_max_round_threshold_mb pinned_num_register_threads pinned_reserve_segment_size_mb
pinned_use_background_threads pinned_use_cuda_host_register release_lock_on_cudamalloc
roundup_power2_divisions throw_on_cudamalloc_oom""".split()
VALUES = ["False", "true", "0", "1", "3", "32", "256", "native", "[1:2]"]


def _segments():
    segments = torch.cuda.memory_snapshot()
    return sorted(
        [each["segment_type"], each["total_size"], each["is_expandable"]]
        + [f"{block['state']} {block['size']}" for block in each["blocks"]]
        for each in segments
    )


def _play(chance, largest, answer, pool=None):
    live, streams = [], [torch.cuda.current_stream(), torch.cuda.Stream()]
    for turn in range(1, 601):
        action = chance.random()
        if action < 0.01:
            torch.cuda.empty_cache()
        elif action < 0.02:
            torch.cuda.reset_peak_memory_stats()
        elif action < 0.03:
            torch.cuda.reset_accumulated_memory_stats()
        elif action < 0.47 and live:
            live.pop(chance.randrange(len(live)))
        else:
            size = int(2 ** chance.uniform(chance.choice([6, 18]), largest))
            in_pool = pool is not None and chance.random() < 0.3
            with (
                torch.cuda.stream(streams[chance.random() < 0.1]),
                torch.cuda.use_mem_pool(pool) if in_pool else contextlib.nullcontext(),
            ):
                try:
                    live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
                except torch.OutOfMemoryError as error:
                    # Only a real driver can list the processes on the GPU.
                    message = re.sub(r"(Including|Process) .*? in use\. ", "", str(error))
                    start = re.split(" but unallocated| Requested size", message)[0]
                    answer.setdefault("first refusal", start)
        if turn % 100 == 0:
            stats = torch.cuda.memory_stats()
            answer |= {f"{x} at {turn}": stats[x] for x in stats if "by_private_pools" not in x}
    answer["segments"] = _segments()


def _answer(settings, pool_options, seed, limit):
    answer = {"refusal": None}
    with meter.machine(memory_limit="gpu"):
        torch._C._accelerator_setAllocatorSettings(settings)
        torch.cuda.set_per_process_memory_fraction(0.02 if limit == "fraction" else 1.0)
        try:
            pool = None if pool_options is None else torch.cuda.MemPool(**pool_options)
            _play(random.Random(seed), 35 if limit == "full" else 29, answer, pool)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
            torch._C._accelerator_setAllocatorSettings(DEFAULTS)
    return [answer]


def _is_refused(option, value):
    with meter.machine():
        try:
            torch._C._accelerator_setAllocatorSettings(f"{option}:{value}")
        except (ValueError, RuntimeError) as error:
            return [{"refusal": "parsing", "_error": str(error)}]
        finally:
            torch._C._accelerator_setAllocatorSettings(DEFAULTS + ",per_process_memory_fraction:1")
    return [{"refusal": None}]


def questions():
    def runs(settings, pool_options):
        return {
            f"seed {seed}, {limit}": partial(_answer, settings, pool_options, seed, limit)
            for seed in range(3)
            for limit in ("roomy", "fraction", "full")
        }

    found = {f"MemPool({options})": runs(DEFAULTS, options) for options in POOLS}
    found |= {settings: runs(settings, None) for settings in SETTINGS}
    values = {f"{x}:{value}": partial(_is_refused, x, value) for x in OPTIONS for value in VALUES}
    return found | {"values of options": values}
