"""The patches for `DataParallel` and `torch.distributed`."""

import torch

from .._patching.functions import answer, constant
from .._patching.lifetimes import COMMAND, FIRST_MODE, Group
from . import data_parallel, ranks

_DCP = "torch.distributed.checkpoint.state_dict_saver"
_C10D = "torch.distributed.distributed_c10d"
_DISTRIBUTED = torch.distributed.is_available()

# fmt: off
PATCHES = [
    Group(FIRST_MODE, "`DataParallel` goes around the dispatcher, and its sums need no NCCL.", {
        "torch._C:_broadcast": answer(data_parallel.broadcast),
        "torch._C:_broadcast_coalesced": answer(data_parallel.broadcast_coalesced),
        "torch._C:_scatter": answer(data_parallel.scatter),
        "torch._C:_gather": answer(data_parallel.gather),
        "torch.cuda.nccl:is_available": constant(False),
    }, adds=True),
    Group(FIRST_MODE, 'DDP runs on the `"fake"` process group.', {
        "torch.distributed:_verify_params_across_processes": data_parallel.verify,
        "torch.nn.parallel:DistributedDataParallel.__init__": data_parallel.init_ddp,
        "torch.distributed._backends.fake:FakeProcessGroup.all_gather_single":
            data_parallel.all_gather,
        "torch.distributed._backends.fake:FakeProcessGroup.reduce_scatter_single":
            data_parallel.reduce_scatter,
        "torch.distributed._backends.fake:FakeProcessGroup._uniform_reduce_all":
            data_parallel.reduce,
    }, "torch.nn.parallel:DistributedDataParallel.forward", needed=_DISTRIBUTED),
    Group(COMMAND, "Where not all ranks run, each saves its shards of a checkpoint by itself.", {
        f"{_DCP}:{{save,async_save}}": ranks.without_other_ranks,
        "torch.distributed.checkpoint.utils:_DistWrapper.reduce_scatter": ranks.plan_alone,
    }),
    Group(FIRST_MODE, "In a mode, a group gets a backend of ours in place of NCCL.", {
        f"{_C10D}:_new_process_group_helper": ranks.new_process_group,
        f"{_C10D}:_get_split_source": constant(None),
        f"{_C10D}:is_nccl_available": constant(True),
    }, needed=_DISTRIBUTED),
]
