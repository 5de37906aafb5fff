"""TorchScript modules for test_archives.py, each with how to make inputs of a given size."""

import math
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

BATCH = (0, 0, "batch", 1, 32)
SEQ = (0, 1, "seq", 2, 40)


class Case(NamedTuple):
    build: object
    inputs: object  # from (batch, seq) to a tuple of tensors
    dims: tuple = (BATCH, SEQ)
    traced: bool = False


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(40, 8)
        self.qkv = nn.Linear(8, 24)
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        batch, seq, width = x.shape
        x = self.norm(x + self.positions(torch.arange(seq, device=x.device)))
        q, k, v = self.qkv(x).view(batch, seq, 3, 2, width // 2).permute(2, 0, 3, 1, 4).unbind(0)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return {
            "all": heads.transpose(1, 2).reshape(batch * seq, -1) / math.sqrt(seq),
            "last": x[:, -1],
        }


class Flattening(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(8, 4, 3, padding=1)

    def forward(self, x):
        y = F.gelu(self.conv(x.transpose(1, 2)))
        return y.reshape(y.size(0), y.size(2) * 2, 2), y.view(y.size(0), -1)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("average", torch.zeros(8))

    def forward(self, x):
        self.average = 0.5 * self.average + x.mean((0, 1))
        for _ in range(2):
            x = self.norm(x.transpose(1, 2)).transpose(1, 2)
        return x + self.average + self.norm.running_mean


class Assorted(nn.Module):
    def forward(self, x):
        channels = x.transpose(1, 2)
        x[:, 0] += 1
        return [
            F.avg_pool1d(channels, 2),
            F.max_pool1d(channels, 2),
            F.interpolate(channels, scale_factor=2.0),
            F.pad(channels, (1, 1), mode="reflect"),
            F.group_norm(channels, 2),
            F.instance_norm(channels),
            torch.einsum("bsd,btd->bst", x, x).tril(),
            x.repeat_interleave(2, dim=1).cumsum(1),
            x.roll(1, 1).flip(0),
            x.topk(3).values,
            x.sort(1).values.diff(dim=1),
            torch.where(x > 0, x, torch.zeros_like(x)).std(1),
            torch.stack([x, x]).expand(3, -1, -1, -1, -1),
            x.gather(2, x.argmax(2, keepdim=True)),
            x[:, torch.tensor([1, 0])],
            F.normalize(x, dim=-1).clamp(min=-math.inf, max=0.1),
            torch.fft.rfft(x, dim=1),
        ]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(8, 4, batch_first=True, bidirectional=True)
        self.lstm = nn.LSTM(8, 4, batch_first=True)

    def forward(self, x):
        return self.lstm(self.gru(x)[0])


def sequences(batch, seq):
    return (torch.randn(batch, seq, 8),)


CASES = {
    "script_attention": Case(Attention, sequences),
    "script_flattening": Case(Flattening, sequences),
    "traced_flattening": Case(Flattening, sequences, traced=True),
    "script_counting": Case(Counting, sequences),
    "script_assorted": Case(Assorted, sequences),
    "script_recurrent": Case(Recurrent, sequences),
    "script_encoder": Case(
        lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), sequences
    ),
}
