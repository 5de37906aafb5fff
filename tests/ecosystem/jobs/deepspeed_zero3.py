import deepspeed
import torch

config = {
    "train_micro_batch_size_per_gpu": 2,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 3, "sub_group_size": 2**20},
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
}
deepspeed.init_distributed()
with deepspeed.zero.Init(config_dict_or_path=config):
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4)))
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
for _ in range(3):
    engine.backward(engine(torch.randn(2, 2048, device=engine.device).bfloat16()).square().mean())
    engine.step()
assert model[0].weight.ds_tensor.numel() == 2048 * 2048 // 4
engine.save_checkpoint("out")
