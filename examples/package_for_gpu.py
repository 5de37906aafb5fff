"""A job for CPU-only CI: from a checkpoint to a checked package for an H100.

    python examples/package_for_gpu.py CHECKPOINT FOLDER

CHECKPOINT is a state dict of torchvision's ResNet-18. FOLDER gets the exported program, and the
package that a server loads with `torch._inductor.aoti_load_package`.
"""

import argparse
from pathlib import Path

import torch
import torchvision

import fake_tensor


def build(checkpoint: Path, folder: Path) -> None:
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(torch.load(checkpoint))
    images = torch.randn(3, 3, 224, 224)
    expected = model(images)

    folder.mkdir(parents=True, exist_ok=True)
    batch = {0: torch.export.Dim("batch", min=2, max=256)}
    with fake_tensor.FakeTensorMode(gpu="H100"):
        program = torch.export.export(model.cuda(), (images[:2].cuda(),), dynamic_shapes=(batch,))
        torch.export.save(program, folder / "program.pt2")

    # The archive really runs here, and at another batch size than it was exported with.
    actual = fake_tensor.load_on_cpu(folder / "program.pt2").module()(images)
    torch.testing.assert_close(actual, expected)
    print("The exported program gives the checkpoint's outputs.")

    with fake_tensor.FakeTensorMode(gpu="H100"):
        checked = torch.export.load(folder / "program.pt2")
        package = torch._inductor.aoti_compile_and_package(
            checked, package_path=str(folder / "package.pt2")
        )
    print(f"{package} is built for sm90. Its kernels are untuned, and have not run.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("folder", type=Path)
    with torch.no_grad():
        build(**vars(parser.parse_args()))
