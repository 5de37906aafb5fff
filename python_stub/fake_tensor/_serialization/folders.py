"""Checkpoints that are folders. A save that fails leaves each of their files as it was."""

import contextlib
import copy
from typing import Any

from torch.utils import _pytree as pytree

from .. import _C
from .._patching.functions import Function
from .records import RecordWriter, whole_or_not_at_all


def write_shards(original: Function, self: Any, planner: Any, *args: Any) -> Any:
    """`torch.distributed.checkpoint` gets drafts, which replace its files once all are written."""
    from torch.distributed.checkpoint.filesystem import FileSystem

    shards = pytree.tree_leaves(getattr(planner, "state_dict", ()))
    has_fakes = any(_C.is_fake(getattr(shard, "_local_tensor", shard)) for shard in shards)
    if not (has_fakes or _C.is_faking()):
        return original(self, planner, *args)
    with contextlib.ExitStack() as drafts:

        def create_stream(path: Any, mode: str) -> Any:
            if "://" in str(path):  # a remote store
                return self.fs.create_stream(path, mode)
            return FileSystem().create_stream(drafts.enter_context(whole_or_not_at_all(path)), mode)

        writer = copy.copy(self)
        writer.fs = copy.copy(self.fs)
        writer.fs.create_stream = create_stream
        written = original(writer, planner, *args)
        written.wait()  # raises what a writer raised
        return written


def save_pretrained(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers replaces the configuration and deletes old shards before it reads any weight."""
    for name, tensor in (kwargs.get("state_dict") or self.state_dict()).items():
        if _C.is_fake(tensor) and not RecordWriter.leaves_out and not _C.has_values(tensor):
            _C.values_to_save("save_pretrained", name, tensor)
    return original(self, *args, **kwargs)
