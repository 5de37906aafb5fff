"""Finds the names, shapes and dtypes of a checkpoint by building its model on the meta device."""

import errno
import json
from pathlib import Path
from typing import Any

import torch

from .formats import Header

_WAY_OUT = (
    "Load the model by a name on the Hub that has safetensors files, of which only the headers are "
    "fetched, or put the files on disk. Of a safetensors file the start with its header is enough."
)
_OF_VARIANT = {"fp16": torch.float16, "bf16": torch.bfloat16}

Tensors = dict[str, torch.Tensor]


def unknown_shapes(checkpoint: object, reason: str) -> FileNotFoundError:
    problem = f"{checkpoint} is not on disk, and --no-weights cannot know its shapes: {reason}"
    return FileNotFoundError(errno.ENOENT, f"{problem}. {_WAY_OUT}")


def _of_transformers(config: dict[str, Any], asked: Any) -> Tensors:
    import transformers

    # The class that saved the checkpoint decides what it holds, such as which head.
    saved = getattr(transformers, (config.get("architectures") or ["?"])[0], None)
    cls = asked if saved is None or (asked and "auto_map" in config) else saved
    if cls is None:
        raise LookupError("it names no architecture of transformers")
    model = cls(cls.config_class.from_dict(config))
    tied = getattr(model, "all_tied_weights_keys", ())
    tensors = {name: x for name, x in model.state_dict().items() if name not in tied}
    # Since transformers 5, a model may fuse or rename what its checkpoint holds.
    as_saved = getattr(transformers.modeling_utils, "revert_weight_conversion", None)
    return as_saved(model, tensors) if as_saved else tensors


def _of_diffusers(config: dict[str, Any], asked: Any) -> Tensors:
    import diffusers

    return (asked or getattr(diffusers, config["_class_name"])).from_config(config).state_dict()


def _dtype(config: dict[str, Any], variant: str | None, bytes_per_value: float) -> torch.dtype:
    parts = (config, config.get("text_config") or {})
    names = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
    named = getattr(torch, next(filter(None, names), ""), None)
    dtype = _OF_VARIANT.get(variant or "") or named or torch.float32
    # The size in an index is the better evidence, since a config may be older than its weights.
    by_size = {2: torch.bfloat16, 4: torch.float32}.get(round(bytes_per_value), dtype)
    return dtype if dtype.itemsize == by_size.itemsize else by_size


def _name_of(dtype: torch.dtype) -> str:
    """As safetensors spells it."""
    kind = "C" if dtype.is_complex else "F" if dtype.is_floating_point else "UI"[dtype.is_signed]
    return {torch.bool: "BOOL", torch.bfloat16: "BF16"}.get(dtype, f"{kind}{8 * dtype.itemsize}")


def header(
    folder: Path, asked: Any, variant: str | None, total_size: int
) -> tuple[Header, torch.dtype]:
    """Also gives the dtype that the weights get. `asked` is the class that loads them, if any."""
    if not (folder / "config.json").is_file():
        raise unknown_shapes(f"the checkpoint of {folder}", "no config.json lies beside it")
    config = json.loads((folder / "config.json").read_text())
    if config.get("quantization_config"):
        raise unknown_shapes(f"the checkpoint of {folder}", "it is quantized")
    is_diffusers = hasattr(asked, "from_config") if asked else "_class_name" in config
    try:
        with torch.device("meta"):
            tensors = (_of_diffusers if is_diffusers else _of_transformers)(config, asked)
    except Exception as error:
        reason = f"config.json gives no model ({error})"
        raise unknown_shapes(f"the checkpoint of {folder}", reason) from error
    dtype = _dtype(config, variant, total_size / max(1, sum(x.numel() for x in tensors.values())))
    return {
        name: {"dtype": _name_of(dtype if x.is_floating_point() else x.dtype), "shape": x.shape}
        for name, x in tensors.items()
    }, dtype
