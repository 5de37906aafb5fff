"""The patches for a script that the command runs."""

import torch

from .._patching.lifetimes import COMMAND, Group
from .._serialization import safetensors_files
from . import checkpoints, clocks, processes, ranks, substitutes, visible_devices
from .files import downloads
from .missing.patches import PATCHES as MISSING
from .steps import steps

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
    Group(COMMAND, "The script's own clocks follow the virtual machine.", {
        f"time:{{{','.join(clocks.NAMES)}}}": clocks.read,
        "time:sleep": clocks.sleep,
    }),
    Group(COMMAND, "A script may set `CUDA_VISIBLE_DEVICES` itself.", {
        "os:putenv": visible_devices.putenv,
    }, by_name=True),
    Group(COMMAND, "A loader's workers need not be followed.", {
        "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__":
            processes.start_workers,
    }),
    Group(COMMAND, "The verdict knows of a Python process that cannot join the machine.", {
        "subprocess:Popen.__init__": processes.check_start,
    }),
    Group(COMMAND, "Ranks and nodes that do not run are not waited for.", {
        "torch.distributed:init_process_group": ranks.init_process_group,
        "torch.distributed.launcher.api:launch_agent": ranks.launch_agent,
    }, needed=torch.distributed.is_available()),
]
