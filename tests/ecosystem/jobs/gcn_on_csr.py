import torch

# torch_geometric calls it while it is imported, and torch 2.16 no longer has it.
torch.jit.script = lambda thing: thing

from torch_geometric.nn import GCN  # noqa: E402
from torch_geometric.utils import to_torch_csr_tensor  # noqa: E402

nodes = 2708
adjacency = to_torch_csr_tensor(torch.randint(nodes, (2, 10556)), size=nodes).cuda()
features, labels = torch.randn(nodes, 1433).cuda(), torch.randint(7, (nodes,)).cuda()
model = GCN(1433, 16, 2, 7, dropout=0.5).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(2):
    torch.nn.functional.cross_entropy(model(features, adjacency), labels).backward()
    optimizer.step()
assert all(weight.grad.shape == weight.shape for weight in model.parameters())
