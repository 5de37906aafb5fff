"""Completes a model's folder, as transformers and diffusers lay it out, with placeholder files."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ... import unseen
from . import configs, formats, shadows


class Layout(NamedTuple):
    """How a checkpoint's files are named."""

    stem: str
    suffix: str
    variant: str | None = None

    def single(self) -> str:
        return ".".join(filter(None, [self.stem, self.variant, self.suffix]))

    def index_name(self) -> str:
        return ".".join(filter(None, [self.stem, self.suffix, "index", self.variant, "json"]))

    def read_index(self, folder: Path) -> dict[str, Any]:
        path = shadows.find(folder / self.index_name())
        return json.loads(path.read_text()) if path else {}

    def files(self, folder: Path) -> list[str]:
        return sorted(set(self.read_index(folder).get("weight_map", {}).values())) or [
            self.single()
        ]


def of_transformers(variant: str | None) -> list[Layout]:
    return [Layout("model", "safetensors", variant), Layout("pytorch_model", "bin", variant)]


def of_diffusers(variant: str | None) -> list[Layout]:
    return [Layout("diffusion_pytorch_model", x, variant) for x in ("safetensors", "bin")]


def _is_whole(folder: Path, layout: Layout) -> bool:
    single = shadows.find(folder / layout.single())
    return bool(single) or all(shadows.find(folder / name) for name in layout.files(folder))


def _add_from_config(folder: Path, view: Path, layout: Layout, asked: Any) -> None:
    index = layout.read_index(folder)
    places = index.get("weight_map", {})
    size = index.get("metadata", {}).get("total_size", 0)
    header, dtype = configs.header(folder, asked, layout.variant, size)
    missing = [name for name in layout.files(folder) if not (view / name).exists()]
    for name in missing:
        if Path(name).name != name:
            raise ValueError(f"{layout.index_name()} names {name}, which is not in {folder}")
        own = {key: x for key, x in header.items() if places.get(key, missing[0]) == name}
        shadows.write(view / name, formats.safetensors_file(own))
    shadows.note(folder.absolute(), f"config.json, as {str(dtype).removeprefix('torch.')}")
    if others := sorted(places.keys() - header.keys()):
        cause = (
            f"{len(others)} tensors in the index of {folder}, such as {others[0]}, are not in the "
            "model of its config, and were left out"
        )
        unseen.add("substitute", "fits", cause)


def completed(folder: Path, layouts: list[Layout], asked: Any = None) -> Path:
    """A folder with a whole checkpoint in one of the layouts, the first of which is safetensors.

    That is `folder` if the weights are on disk. Otherwise it is a new one, with links to the rest.
    """
    names = {x for each in (folder, shadows.of(folder)) if each.is_dir() for x in os.listdir(each)}
    found = {name: path for name in names if (path := shadows.find(folder / name))}
    whole = [layout for layout in layouts if _is_whole(folder, layout)]
    wanted = {x for layout in layouts for x in (layout.single(), *layout.files(folder))} & names
    is_plain = all(found.get(name) == folder / name for name in wanted)
    # A loader that sees an index does not look for another layout.
    unusable = {x.index_name() for x in layouts if x not in (whole or layouts[:1])} & names
    if whole and is_plain and not unusable:
        return folder
    shadows.root().mkdir(exist_ok=True)
    view = Path(tempfile.mkdtemp(dir=shadows.root()))
    for name in found.keys() - unusable:
        shadows.link(found[name], view / name)
    if not whole:
        _add_from_config(folder, view, layouts[0], asked)
    return view


def layout_of(path: Path) -> Layout | None:
    """The layout of the checkpoint that this safetensors file belongs to, if there is one."""
    variants = [None, *(part.partition("-")[0] for part in path.name.split(".")[1:-1])]
    layouts = (of(variant)[0] for of in (of_transformers, of_diffusers) for variant in variants)
    return next((x for x in layouts if path.name in x.files(path.parent)), None)
