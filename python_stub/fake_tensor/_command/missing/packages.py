"""Makes stand-ins importable for compiled packages that are not installed."""

import importlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .. import unseen

WITHOUT = "FAKE_TENSOR_WITHOUT"
"""The variable that lists, with commas, the packages that the real machine lacks too."""


class Package(NamedTuple):
    distribution: str
    version: str
    """The release whose interface the stand-in has."""
    modules: dict[str, str | None]
    """Each of its modules, with the one of ours whose `__all__` it holds, or None if empty."""


# By the name that is imported. The functions of a stand-in call `note_use`.
PACKAGES = {
    "flash_attn": Package(
        "flash_attn",
        "2.8.3",
        {
            "flash_attn": ".flash_attention.interface",
            "flash_attn.flash_attn_interface": ".flash_attention.interface",
            "flash_attn.bert_padding": ".flash_attention.padding",
            "flash_attn.layers": None,
            "flash_attn.layers.rotary": ".flash_attention.rotary",
        },
    ),
    "flash_attn_interface": Package(
        "flash_attn_3", "3.0.0", {"flash_attn_interface": ".flash_attention.third"}
    ),
}


def note_use(name: str) -> None:
    cause = (
        f"{name} is not installed, so a stand-in for its release {PACKAGES[name].version} gave "
        "the shapes, memory and cost of its functions"
    )
    unseen.add("substitute", "fits", cause)


# What `torch.compiler.assume_constant_result` does, without the import of Dynamo: it makes the call
# as it traces, and leaves it out of the graph.
vars(note_use)["_dynamo_marked_constant"] = True


def show_to_dynamo(trace_rules: Any) -> None:
    """Dynamo skips the command's files. A stand-in must be traced, as the real package is."""
    has_own_list = hasattr(trace_rules, "BUILTIN_INLINE_WHEN_CALLED")  # from torch 2.12
    traced = (
        trace_rules.BUILTIN_INLINE_WHEN_CALLED
        if has_own_list
        else trace_rules.get_legacy_mod_inlinelist()
    )
    traced.add(f"{Path(__file__).parent}/")


def _normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        distribution, version, _ = PACKAGES[name]
        self._files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {distribution}\nVersion: {version}\n",
            "top_level.txt": f"{name}\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder:
    """Finds and loads the stand-ins and their metadata. Python asks the other finders first."""

    def _stands_in_for(self, name: str) -> bool:
        if name not in PACKAGES or name in os.environ.get(WITHOUT, "").split(","):
            return False
        if name in sys.modules:
            return getattr(sys.modules[name], "__loader__", None) is self
        return PathFinder.find_spec(name) is None

    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if not self._stands_in_for(top) or name not in PACKAGES[top].modules:
            return None
        is_package = any(each.startswith(f"{name}.") for each in PACKAGES[top].modules)
        return ModuleSpec(name, self, origin=__file__, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        package = PACKAGES[module.__name__.partition(".")[0]]
        vars(module).update(__version__=package.version, __file__=__file__)
        if source := package.modules[module.__name__]:
            ours = importlib.import_module(source, __package__)
            vars(module).update({name: getattr(ours, name) for name in ours.__all__})

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        wanted = getattr(context, "name", None)
        for name, package in PACKAGES.items():
            is_wanted = wanted is None or _normalized(wanted) == _normalized(package.distribution)
            if is_wanted and self._stands_in_for(name):
                yield _Distribution(name)


def install() -> None:
    sys.meta_path.append(_Finder())
