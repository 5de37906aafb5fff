"""Seeded sequences of requests, and all that `memory_stats` and a snapshot say along the way."""

import random
import re
from functools import partial

import torch

from tests.cuda import meter

SETTINGS = [
    "expandable_segments:False",
    "expandable_segments:True",
    "max_split_size_mb:64",
    "max_split_size_mb:128,max_non_split_rounding_mb:256",
    "expandable_segments:True,max_split_size_mb:64",
]
DEFAULTS = "expandable_segments:False,max_non_split_rounding_mb:20"


def _segments():
    segments = torch.cuda.memory_snapshot()
    return sorted(
        [each["segment_type"], each["total_size"], each["is_expandable"]]
        + [f"{block['state']} {block['size']}" for block in each["blocks"]]
        for each in segments
    )


def _play(chance, largest, answer):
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
            with torch.cuda.stream(streams[chance.random() < 0.1]):
                try:
                    live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
                except torch.OutOfMemoryError as error:
                    # Only a real driver can list the processes on the GPU.
                    message = re.sub(r"(Including|Process) .*? in use\. ", "", str(error))
                    answer.setdefault("first refusal", message.partition(" but unallocated.")[0])
        if turn % 100 == 0:
            stats = torch.cuda.memory_stats()
            answer |= {f"{name} at {turn}": value for name, value in stats.items()}
    answer["segments"] = _segments()


def _answer(settings, seed, limit):
    answer = {"refusal": None}
    with meter.machine(memory_limit="gpu"):
        torch._C._accelerator_setAllocatorSettings(settings)
        torch.cuda.set_per_process_memory_fraction(0.02 if limit == "fraction" else 1.0)
        try:
            _play(random.Random(seed), 35 if limit == "full" else 29, answer)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
            torch._C._accelerator_setAllocatorSettings(DEFAULTS)
    return [answer]


def questions():
    return {
        settings: {
            f"seed {seed}, {limit}": partial(_answer, settings, seed, limit)
            for seed in range(3)
            for limit in ("roomy", "fraction", "full")
        }
        for settings in SETTINGS
    }
