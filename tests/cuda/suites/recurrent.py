"""cuDNN's recurrent networks, as modules on the GPU that have flattened their weights."""

import itertools
from functools import partial

import torch
from torch import nn

from tests.cuda import meter

OPTIONS = [
    {},
    {"num_layers": 3, "batch_first": True},
    {"num_layers": 2, "bidirectional": True, "dropout": 0.1},
    {"bias": False},
]


def _answer(kind, options, dtype, training):
    with meter.machine() as count_waits:
        module = kind(200, 384, **options, device="cuda", dtype=dtype).train(training)
        x = torch.zeros(48, 40, 200, device="cuda", dtype=dtype, requires_grad=training)
        around = meter.CallMeter(count_waits)
        with torch.set_grad_enabled(training), around:
            output = module(x)[0]
            if training:
                output.backward(output)
        results = [list(output.shape), list(output.stride())]
        answer = {"refusal": None, "results": results, "waits": around.total.waits}
        return [answer | {"peak of an RNN": around.total.peak, "_calls": around.calls()}]


def questions():
    variants = {nn.LSTM: [*OPTIONS, {"num_layers": 2, "proj_size": 128}], nn.GRU: OPTIONS}
    variants[nn.RNN] = OPTIONS
    settings = [(torch.float32, True), (torch.float16, True), (torch.float32, False)]
    return {
        kind.__name__: {
            f"{options} {setting}": partial(_answer, kind, options, *setting)
            for options, setting in itertools.product(each, settings)
        }
        for kind, each in variants.items()
    }
