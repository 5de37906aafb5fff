"""Builds Llama-3 70B, shards it over 64 ranks, and computes one rank's part of one layer.

The values are those that a real run on the CPU would give with the same seed.
"""

import resource
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM, LlamaConfig

import fake_tensor

RANK, RANKS, LAYER = 17, 64, 79
config = LlamaConfig(
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    vocab_size=128256,
)
dist.init_process_group("fake", rank=RANK, world_size=RANKS, store=FakeStore())

torch.manual_seed(0)
with fake_tensor.FakeTensorMode():
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    layer = fully_shard(model.model.layers[LAYER], mesh=dist.init_device_mesh("cuda", (RANKS,)))

start = time.perf_counter()
fake_tensor.materialize(layer, device="cpu")  # on a GPU, device="cuda"
shards = [weight.to_local() for weight in layer.parameters()]
print(f"{model.num_parameters() / 1e9:.1f} billion parameters")
print(f"rank {RANK} has {sum(shard.nbytes for shard in shards) / 1e6:.1f} MB of layer {LAYER}")
print(f"its first weights are {shards[0][0, :3].tolist()}")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"that took {time.perf_counter() - start:.0f} s, and this process at most {peak:.1f} GB")
