"""Leads the functions that load a checkpoint to placeholder files, where its own are missing."""

import contextvars
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...._patching.functions import Function
from . import configs, folders, formats, shadows

_loading: contextvars.ContextVar[Any] = contextvars.ContextVar("loading", default=None)
"""The class of transformers whose `from_pretrained` is running."""

_completed_once = functools.cache(lambda folder, layout: folders.completed(folder, [layout]))


def safe_open(original: Function, /, filename: Any, *args: Any, **kwargs: Any) -> Any:
    path = Path(os.fsdecode(filename)).absolute()
    found = shadows.find(path)
    if not found and (layout := folders.layout_of(path)):
        found = _completed_once(path.parent, layout) / path.name
    if not found:
        raise configs.unknown_shapes(filename, "no index or config beside it describes it")
    return original(filename if found == path else str(found), *args, **kwargs)


def torch_load(original: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(f, str | os.PathLike) or (os.path.exists(f) and not os.path.isfile(f)):
        return original(f, *args, **kwargs)
    if not (found := shadows.find(Path(f))):
        raise configs.unknown_shapes(f, "only the file itself could tell them")
    return original(f if found == Path(f) else str(found), *args, **kwargs)


def _cached_folder(name: str, options: dict[str, Any]) -> Path | None:
    """The snapshot in the Hub's cache that has this model's config."""
    from huggingface_hub import try_to_load_from_cache

    config = Path(options.get("subfolder") or "", "config.json")
    revision = getattr(options.get("revision"), "resolved", options.get("revision"))
    found = try_to_load_from_cache(name, str(config), options.get("cache_dir"), revision)
    return Path(found).parents[len(config.parts) - 1] if isinstance(found, str) else None


def _load(
    name: Any,
    options: dict[str, Any],
    as_given: Callable[[], Any],
    from_folder: Callable[[Path], Any],
) -> Any:
    """A name on the Hub gets the headers of its files. Where that fails, its config has to do."""
    subfolder = options.get("subfolder") or ""
    if os.path.isdir(name):
        return from_folder(Path(name, subfolder))
    try:
        return as_given()
    except OSError:
        if os.path.exists(name) or not (snapshot := _cached_folder(str(name), options)):
            raise
    return from_folder(snapshot / subfolder)


def transformers_model(original: Function, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _loading.set(cls)
    try:
        return original(cls, *args, **kwargs)
    finally:
        _loading.reset(token)


def transformers_files(original: Function, name: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the function that gives the files of a checkpoint, and what its index says."""
    call = inspect.signature(original).bind(name, *args, **kwargs).arguments
    if name is None or call["gguf_file"] or call.get("transformers_explicit_filename"):
        return original(**call)
    options = call.get("download_kwargs") or call  # the latter before transformers 5

    def as_given() -> Any:
        files, index = original(**call)
        if any(formats.is_pointer(Path(file)) for file in files):
            raise configs.unknown_shapes(name, "its files have no headers")
        return files, index

    def from_folder(folder: Path) -> Any:
        view = folders.completed(folder, folders.of_transformers(call["variant"]), _loading.get())
        changes: dict[str, Any] = {"pretrained_model_name_or_path": str(view)}
        if view != folder:
            changes["use_safetensors"] = None
        place = {"subfolder": ""}
        changes |= place if options is call else {"download_kwargs": options | place}
        return original(**call | changes)

    return _load(name, options, as_given, from_folder)


def diffusers_model(
    original: Function, cls: Any, /, pretrained_model_name_or_path: Any, **options: Any
) -> Any:
    name = pretrained_model_name_or_path

    def from_folder(folder: Path) -> Any:
        view = folders.completed(folder, folders.of_diffusers(options.get("variant")), cls)
        if view == folder and os.path.isdir(name):
            return original(cls, name, **options)
        result = original(cls, view, **options | {"subfolder": None, "use_safetensors": None})
        (result[0] if isinstance(result, tuple) else result).register_to_config(_name_or_path=name)
        return result

    return _load(name, options, lambda: original(cls, name, **options), from_folder)


def diffusers_variants(original: Function, folder: Any, variant: Any, config: Any) -> Any:
    """A pipeline looks at the names of the files to see which of its models have the variant."""
    found = original(folder, variant, config)
    models = (name for name in config if Path(folder, name, "config.json").is_file())
    return found if found or variant is None else dict.fromkeys(models, variant)
