"""The script that report.json is about."""

import torch

x = torch.ones(256, 256).cuda()
print(torch.rand_like(x).sum().item())
torch.save(x, "state.pt")
