"""The patches for a script that the command runs."""

import torch

from .._patching.lifetimes import COMMAND, Group
from .._serialization import safetensors_files
from . import checkpoints, peers, processes, substitutes, visible_devices
from .files import downloads
from .missing.patches import PATCHES as MISSING
from .steps import steps

_C10D = "torch.distributed.distributed_c10d"

# fmt: off
PATCHES = [
    *MISSING,
    Group(COMMAND, "An overlay cannot rename a real folder, so it is copied.", {
        "os:{rename,replace}": checkpoints.rename,
    }, by_name=True),
    Group(COMMAND, "The report names what was saved, and files with placeholders load again.", {
        "torch:save": checkpoints.torch_save,
        "torch.export:save": checkpoints.noting("f", "torch.export.save"),
        "torch.jit:{save,RecursiveScriptModule.save}?": checkpoints.jit_save,
        "safetensors.torch:save_file": checkpoints.noting("filename", "save_file"),
        "safetensors:safe_open": safetensors_files.safe_open,
    }),
    Group(COMMAND, "Complete downloads are kept.", {
        "huggingface_hub.file_download:hf_hub_download": downloads.note_result,
        "torch.hub:download_url_to_file": downloads.note_destination,
        "http.client:HTTPResponse.begin": downloads.note_response,
        "torch.hub:_get_cache_or_reload?": downloads.note_result,
    }),
    Group(COMMAND, "The verdict knows of an optimizer that never stepped, and any exit gets one.", {
        "torch.optim:Optimizer.__init__": steps.on_optimizer,
        "os:_exit": substitutes.exit_at_once,
    }),
    Group(COMMAND, "A script may set `CUDA_VISIBLE_DEVICES` itself.", {
        "os:putenv": visible_devices.putenv,
    }, by_name=True),
    Group(COMMAND, "A loader's workers need not be followed.", {
        "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__":
            processes.start_workers,
    }),
    Group(COMMAND, "A new process would be outside the mode.", {
        "torch.multiprocessing:start_processes": substitutes.spawn_only_the_first,
        "subprocess:Popen.__init__": peers.start_child,
    }),
    Group(COMMAND, "Objects, sizes and barriers reach the other ranks that run.", {
        f"{_C10D}:broadcast_object_list": peers.by_keyword(peers.broadcast_objects),
        f"{_C10D}:scatter_object_list": peers.by_keyword(peers.scatter_objects),
        f"{_C10D}:send_object_list": peers.by_keyword(peers.send_objects),
        f"{_C10D}:recv_object_list": peers.by_keyword(peers.receive_objects),
        f"{_C10D}:barrier": peers.by_keyword(peers.barrier),
        f"{_C10D}:broadcast": peers.by_keyword(peers.broadcast),
    }, needed=torch.distributed.is_available()),
]
