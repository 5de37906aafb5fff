"""Tells scikit-build-core that a wheel requires exactly the torch that it is built against."""

from collections.abc import Mapping
from importlib.metadata import version


def dynamic_metadata(
    settings: Mapping[str, object], project: Mapping[str, object]
) -> dict[str, list[str]]:
    # The builds of one release, such as 2.16.0+cpu and 2.16.0+cu132, share their C++ types.
    release = version("torch").partition("+")[0]
    return {"dependencies": [f"torch=={release}"]}


def dynamic_wheel(settings: Mapping[str, object]) -> dict[str, bool]:
    """Keeps installers from taking a source distribution's word for the version."""
    return {"dependencies": True}
