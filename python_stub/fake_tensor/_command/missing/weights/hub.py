"""Gives placeholder files in place of the weights that the Hugging Face Hub would download."""

import contextlib
import inspect
import io
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from ...._patching.functions import Function
from ... import journal, unseen
from . import configs, formats, shadows
from .remote import RemoteFile

_OF_TORCH = (".bin", ".ckpt", ".pt", ".pth")
_LARGEST_OTHER_FILE = 64 * 2**20  # about twice the largest tokenizers
_READ_AHEAD = 2**16

files_are_protected = True
"""Whether what is written to the script's own folders is dropped after the run."""
_in_snapshots: list[str] = []
"""The repositories that `snapshot_download` is fetching. A script may never read such a file."""


def _arguments(function: Function, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """All by name. The library's decorators accept some that its signatures lack."""
    return dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs


def _cache(call: dict[str, Any]) -> Path:
    from huggingface_hub import constants

    return Path(call.get("cache_dir") or constants.HF_HUB_CACHE).expanduser().resolve()


def _repository(call: dict[str, Any]) -> Path:
    from huggingface_hub.file_download import repo_folder_name

    kind = call.get("repo_type") or "model"
    return _cache(call) / repo_folder_name(repo_id=call["repo_id"], repo_type=kind)


def _revision(call: dict[str, Any]) -> str:
    revision = call.get("revision") or "main"
    return getattr(revision, "resolved", revision)


def _content(name: str, file: RemoteFile) -> bytes:
    with contextlib.suppress(ValueError), io.BufferedReader(file, _READ_AHEAD) as reader:
        if name.endswith(".safetensors"):
            return formats.safetensors_file(formats.read_header(reader))
        if name.endswith(_OF_TORCH):
            return formats.torch_file(reader)
    return formats.WITHOUT_SHAPES


def _holds_weights(name: str, size: int) -> bool:
    return name.endswith((".safetensors", *_OF_TORCH)) or size > _LARGEST_OTHER_FILE


def _placeholder_file(call: dict[str, Any], name: str) -> Path | None:
    """Makes one in the shadow of the cache, unless the file holds no weights."""
    import huggingface_hub as hub

    revision, token = _revision(call), call.get("token")
    url = hub.hf_hub_url(call["repo_id"], name, revision=revision, endpoint=call.get("endpoint"))
    headers = hub.utils.build_hf_headers(token=token, headers=call.get("headers"))
    try:
        found: Any = hub.get_hf_file_metadata(url, token=token, headers=headers)
    except Exception:
        if _holds_weights(name, 0):
            raise
        return None  # the library asks again, and then looks in its cache
    if not _holds_weights(name, found.size or 0):
        return None
    if not found.size or not str(found.commit_hash).isalnum():
        raise ConnectionError(f"{url} gave no size or no commit, as the Hub would")
    snapshot = _repository(call) / "snapshots" / found.commit_hash
    path = shadows.of(snapshot / name)
    if not path.exists():
        shadows.write(path, _content(name, RemoteFile(url, headers, found.size)))
    shadows.write(shadows.of(_repository(call) / "refs" / revision), found.commit_hash.encode())
    shadows.with_real_files(snapshot)
    return path


def _note(repository: str, path: Path) -> None:
    if not formats.is_pointer(path):
        return shadows.note(repository, "their headers")
    cause = f"{path.name} of {repository} was not downloaded (--no-weights), and cannot be read"
    unseen.add("substitute", "fits", cause)


def _copy(source: Path, path: Path) -> Path:
    """Another process sees all of the file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
    return shutil.copyfile(source, draft).replace(path)


def _put_in_folder(placeholders: Path, path: Path) -> Path:
    """For `local_dir`, where a script may look for the file by any means."""
    shadow = shadows.write(shadows.of(path), placeholders.read_bytes())
    if not files_are_protected:
        return shadow
    journal.note("not downloaded", path)
    return _copy(shadow, path)


def download(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    import huggingface_hub as hub

    call = _arguments(original, *args, **kwargs)
    if call.get("repo_type") not in (None, "model") or call.get("dry_run"):
        return original(**call)
    name = "/".join(filter(None, [call.get("subfolder"), call["filename"]]))
    if ".." in Path(name).parts or os.path.isabs(name):
        raise ValueError(f"Invalid filename: {name} would lie outside of its repository")
    local = call.get("local_dir") and Path(call["local_dir"]).expanduser().resolve() / name
    cached = hub.try_to_load_from_cache(call["repo_id"], name, _cache(call), _revision(call))
    path = Path(cached) if isinstance(cached, str) else None
    if local and shadows.find(local) == local:
        path = local
    if path and not _holds_weights(name, path.stat().st_size):
        path = path if formats.is_pointer(path) else None
    elif not (path or call.get("local_files_only") or hub.constants.HF_HUB_OFFLINE):
        path = _placeholder_file(call, name)
    if path is None:
        return original(**call)
    # Weights that are on disk are used, even if the Hub has newer ones.
    if path.is_relative_to(shadows.root()):
        if formats.is_pointer(path) and call["repo_id"] not in _in_snapshots:
            reason = "only safetensors files and the archives of torch.save can be read in part"
            raise configs.unknown_shapes(f"{name} of {call['repo_id']}", reason)
        _note(call["repo_id"], path)
        return str(_put_in_folder(path, local) if local else path)
    return str(_copy(path, local) if local and path != local else path)


def look_in_cache(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = _arguments(original, *args, **kwargs)
    if (found := original(**call)) is not None:
        return found
    ref = _repository(call) / "refs" / _revision(call)
    revision = ref.read_text() if ref.is_file() else call.get("revision")
    found = original(**call | {"cache_dir": shadows.of(_cache(call)), "revision": revision})
    if found is None or os.path.islink(found):
        return found and os.readlink(found)
    _note(call["repo_id"], Path(found))
    return found


def download_snapshot(original: Function, /, repo_id: str, **kwargs: Any) -> Any:
    """Each file goes through `download`."""
    _in_snapshots.append(repo_id)
    try:
        folder = original(repo_id, **kwargs)
    finally:
        _in_snapshots.remove(repo_id)
    is_complete = not isinstance(folder, str) or (kwargs.get("local_dir") and files_are_protected)
    if is_complete or not shadows.of(Path(folder)).is_dir():
        return folder
    return str(shadows.with_real_files(Path(folder)))
