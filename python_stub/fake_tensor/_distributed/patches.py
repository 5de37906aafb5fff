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
    Group(COMMAND, "Each rank saves its shards of a distributed checkpoint by itself.", {
        f"{_DCP}:{{save,async_save}}": ranks.without_other_ranks,
        "torch.distributed.checkpoint.utils:_DistWrapper.reduce_scatter": ranks.plan_alone,
    }),
    Group(COMMAND, 'The script is one rank of the `"fake"` process group.', {
        "torch.distributed:init_process_group": ranks.init_process_group,
        f"{_C10D}:_new_group_with_tag": ranks.new_group,
        "torch.distributed._backends.fake:FakeProcessGroup._uniform_ranks?": lambda *_: True,
        "torch.distributed.pipelining.schedules:"
        "_PipelineSchedule._initialize_pipeline_distributed_state?": ranks.start_pipeline,
    }, needed=_DISTRIBUTED),
]
