import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
mesh = dist.init_device_mesh("cuda", (3, 2, 2), mesh_dim_names=("pp", "dp", "tp"))
index = mesh["pp"].get_local_rank()
with device:
    width = 256 * (index + 1)
    model = torch.nn.Sequential(
        torch.nn.Linear(width, 4096), torch.nn.GELU(), torch.nn.Linear(4096, width + 256)
    )
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(model, mesh=mesh["dp"])
stage = PipelineStage(model, index, 3, device, group=mesh["pp"].get_group())
schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    inputs = [torch.randn(8, 256, device=device)] if stage.is_first else []
    schedule.step(*inputs, target=torch.randn(8, 1024, device=device) if stage.is_last else None)
    optimizer.step()
    optimizer.zero_grad()
state = {f"stage{index}": model.state_dict()}
dcp.save(state, checkpoint_id="checkpoint-2")
dcp.load(state, checkpoint_id="checkpoint-2")
dist.destroy_process_group()
