"""Wrote the stored archives and the checkpoint. Each bias is unknown in the files that say so."""

import torch

from fake_tensor import FakeTensorMode

with FakeTensorMode(save_unknown=True):
    model, x = torch.nn.Linear(3, 2, device="cuda"), torch.ones(4, 3, device="cuda")
    model.weight.detach().copy_(torch.arange(6).view(2, 3))
    batch = ({0: torch.export.Dim("batch", min=2, max=64)},)
    for name in ("placeholders", "known"):
        program = torch.export.export(model, (x,), dynamic_shapes=batch)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the folders of the writer's machine
        torch.export.save(program, f"{name}.pt2")
        if name == "placeholders":
            torch.save(model.state_dict(), f"{name}.pt")
        model.bias.detach().fill_(1)
