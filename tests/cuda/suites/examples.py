"""The `cuda_gives` and `cuda_rejects` examples of the shape rules."""

import importlib
from collections import defaultdict
from functools import partial
from pathlib import Path

from tests.cuda.questions import answer_call, label_of
from tests.meta_kernels import examples


def questions():
    for path in sorted(Path(examples.__file__).parent.glob("test_*.py")):
        importlib.import_module(f"tests.meta_kernels.{path.stem}")
    found = defaultdict(dict)
    for example in examples.ON_CUDA:
        name, call = getattr(example.function, "__name__", "call"), example.call()
        found[name][f"{len(found[name])}: {label_of(call)}"] = partial(answer_call, call)
    return found
