"""Real models under torch.compile: their peaks, once Inductor has compiled and tuned them."""

import signal
from functools import partial

import torch
import torch._inductor.compile_fx  # noqa: F401  loaded here, and not in each worker
import torchvision.models as vision
import transformers as hf

from tests.cuda import meter, models

# Fewer layers compile sooner, and each is like the last.
LLAMA = models.LLAMA_1B | {"num_hidden_layers": 4}


def _compiled(model, **options):
    model.compile(**options)
    return model


def _gpt2(**options):
    model = _compiled(hf.GPT2LMHeadModel(hf.GPT2Config()), **options)
    return models.language(model, 8, 1024, amp=True, fused=True)


def _llama():
    model = models.llama(LLAMA, attn_implementation="flex_attention")
    return models.language(_compiled(model), 1, 8192, fused=True)


def _resnet(**options):
    return models.classifier(_compiled(vision.resnet50(), **options), 128, amp=True)


STEPS = {
    "resnet50": _resnet,
    "gpt2": _gpt2,
    "llama_flex": _llama,
    "resnet50_graphs": partial(_resnet, mode="reduce-overhead"),
}


def _answer(build):
    signal.alarm(1800)  # on the null driver, each kernel is really compiled
    torch._dynamo.reset()
    # Inductor would choose paddings and configs by timings, which are all equal on the null driver.
    untuned = {"shape_padding": False, "triton.autotune_pointwise": False}
    with meter.machine(), torch._inductor.config.patch(untuned):
        with torch.device("cuda"):
            step = build()
        step()
        # Tuning takes memory of its own.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        step()
        step()
        answer = {"refusal": None, "allocated": torch.cuda.max_memory_allocated()}
        return [answer | {"reserved": torch.cuda.max_memory_reserved()}]


def questions():
    return {name: {"steps": partial(_answer, build)} for name, build in STEPS.items()}
