"""Exports torchvision's ResNet-50 for cuda:0, and trains it for one step there, with no GPU."""

import torch
from torchvision.models import resnet50

from fake_tensor import FakeTensorMode, device_of


def export(module: torch.nn.Module, sample_inputs: tuple[torch.Tensor, ...]) -> None:
    with FakeTensorMode(allow_non_fake_inputs=True):
        cuda_module = module.to("cuda:0")
        cuda_inputs = tuple(x.to("cuda:0") for x in sample_inputs)
        with torch.no_grad():
            program = torch.export.export(cuda_module, cuda_inputs)

    values = [node.meta.get("val") for node in program.graph.nodes]
    devices = {str(value.device) for value in values if isinstance(value, torch.Tensor)}
    print(f"Exported ResNet-50: {len(values)} graph nodes, with values on {', '.join(devices)}")


def train(module: torch.nn.Module) -> None:
    with FakeTensorMode():
        module.to("cuda")
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        images = torch.randn(64, 3, 224, 224, device="cuda")
        labels = torch.randint(1000, (64,), device="cuda")
        loss = torch.nn.functional.cross_entropy(module(images), labels)
        loss.backward()
        optimizer.step()
    print(f"ResNet-50 took an SGD step on {device_of(module)}, with the loss {loss!r}")


if __name__ == "__main__":
    model = resnet50()
    export(model.eval(), (torch.randn(8, 3, 224, 224),))
    train(model.train())
