"""The variables by which a new Python process finds itself on a virtual machine."""

import json
import os
from collections.abc import Mapping
from typing import Any

from .startup import sitecustomize
from .startup.sitecustomize import MACHINE, STARTUP


def variables_for(machine: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Those to add to this environment. `machine` is JSON."""
    folder = os.path.dirname(sitecustomize.__file__)
    paths = [each for each in environment.get("PYTHONPATH", "").split(":") if each]
    path = ":".join(dict.fromkeys([folder, *paths]))
    return {MACHINE: machine, STARTUP: sitecustomize.__file__, "PYTHONPATH": path}


def put_on(machine: dict[str, Any]) -> dict[str, str | None]:
    """For every process that this one starts from now on. Gives what the variables were."""
    variables = variables_for(json.dumps(machine), os.environ)
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    return before


def put_back(before: dict[str, str | None]) -> None:
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def visible_devices(value: str, in_node: int) -> list[str]:
    """As CUDA reads `CUDA_VISIBLE_DEVICES`: up to the first entry that names no further GPU."""
    seen: list[str] = []
    for word in (each.strip() for each in value.split(",")):
        is_gpu = word.startswith(("GPU-", "MIG-")) or word.isdecimal() and int(word) < in_node
        if not is_gpu or word in seen:
            break
        seen.append(word)
    return seen[:in_node]


def start_process(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    """A process that is given variables of its own is on the machine all the same."""
    given, machine = kwargs.get("env"), os.environ.get(MACHINE)
    if machine and given is not None and all(isinstance(name, str) for name in given):
        kwargs["env"] = {**given, **variables_for(given.get(MACHINE, machine), given)}
    original(self, *args, **kwargs)
