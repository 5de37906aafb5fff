"""Two whole steps of real models: their peaks, and the waits of the second."""

from functools import partial

import torch

from tests.cuda import meter
from tests.cuda.models import STEPS


def _answer(build):
    with meter.machine() as count_waits:
        try:
            with torch.device("cuda"):
                step = build()
            step()
            waits = count_waits()
            step()
        except Exception as error:
            return [{"refusal": "step", "_error": f"{type(error).__name__}: {error}"[:300]}]
        answer = {"refusal": None, "waits": count_waits() - waits}
        answer["allocated"] = torch.cuda.max_memory_allocated()
        answer["reserved"] = torch.cuda.max_memory_reserved()
        return [answer | {"_assumed": meter.assumed()}]


def questions():
    return {name: {"two steps": partial(_answer, build)} for name, build in STEPS.items()}
