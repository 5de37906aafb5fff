"""Has pip build against the torch that is installed, and never ask for another one.

pip builds in an environment of its own, where that torch is hidden. Only where there is none does
the build get the newest that is supported.
"""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version
from scikit_build_core import build

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel

_FIND_TORCH = """
import importlib.metadata, importlib.util, json
spec = importlib.util.find_spec("torch")
found = spec and [spec.submodule_search_locations[0], importlib.metadata.version("torch")]
print(json.dumps(found))
"""
# With these, pip hides what is installed.
_ISOLATION = ("PYTHONPATH", "PYTHONNOUSERSITE")


def _supported() -> Requirement:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    return next(
        x for x in map(Requirement, project["dependency-groups"]["build"]) if x.name == "torch"
    )


def installed_torch() -> str | None:
    """Its folder. Ends the build if its release is not supported."""
    variables = {name: value for name, value in os.environ.items() if name not in _ISOLATION}
    answer = subprocess.check_output([sys.executable, "-P", "-c", _FIND_TORCH], env=variables)
    if (found := json.loads(answer.splitlines()[-1])) is None:
        return None
    folder, version = found
    if Version(version).base_version not in _supported().specifier:
        sys.exit(
            f"fake-tensor needs {_supported()}, but {folder} holds {version}. Nothing was changed. "
            "Install a supported torch first, or use another environment."
        )
    return folder


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    torch = [] if installed_torch() else [str(_supported())]
    return [*build.get_requires_for_build_wheel(config_settings), *torch]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = config_settings or {}
    if folder := installed_torch():
        settings = {"cmake.define.FAKE_TENSOR_TORCH_DIR": folder} | settings
    return build.build_wheel(wheel_directory, settings, metadata_directory)
