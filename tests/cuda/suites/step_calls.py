"""Each ATen call in one step of those models. It finds the operator behind a wrong peak."""

from functools import partial

import torch

from tests.cuda import meter
from tests.cuda.models import STEPS


def _answer(build):
    with meter.machine() as count_waits:
        around = meter.CallMeter(count_waits)
        try:
            with torch.device("cuda"):
                step = build()
            with around:
                step()
        except Exception as error:
            return [{"refusal": "step", "_error": f"{type(error).__name__}: {error}"[:300]}]
        answer = {"refusal": None, "allocated": around.total.peak, "_calls": around.calls()}
        return [answer | {"_assumed": meter.assumed()}]


def questions():
    return {name: {"one step": partial(_answer, build)} for name, build in STEPS.items()}
