"""Works out the buffers that four pipeline stages exchange, from the first stage's input alone."""

import dataclasses

import torch
from torch import nn

import fake_tensor


def describe(spec: fake_tensor.TensorSpec) -> str:
    return f"{list(spec.shape)} {spec.dtype} on {spec.device}"


def main() -> None:
    with fake_tensor.FakeTensorMode():
        stages = [
            nn.Embedding(32000, 1024, device="cuda:0"),
            nn.TransformerEncoderLayer(1024, 16, batch_first=True, device="cuda:1"),
            nn.TransformerEncoderLayer(1024, 16, batch_first=True, device="cuda:2"),
            nn.Sequential(nn.LayerNorm(1024), nn.Linear(1024, 32000)).to("cuda:3"),
        ]
        sent = fake_tensor.TensorSpec.of(torch.empty(8, 512, dtype=torch.long, device="cuda:0"))

    for rank, stage in enumerate(stages):
        received = dataclasses.replace(sent, device=torch.device("cuda", rank))
        sent = fake_tensor.infer_outputs(stage, received)
        print(f"stage {rank} receives {describe(received)} and sends {describe(sent)}")


if __name__ == "__main__":
    main()
