"""The guides run from start to finish, and the reference names all of the API."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import fake_tensor
import fake_tensor.testing

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_guide_to_ci(tmp_path):
    subprocess.run(
        [sys.executable, "-c", *blocks("guides/ci.md", "python")], cwd=tmp_path, check=True
    )
    assert (tmp_path / "model.pt2").exists()


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = torch.nn.Conv2d(3, 16, 3), torch.nn.Linear(16, 10)

    def forward(self, images):
        return self.head(self.conv(images).relu().mean((2, 3)))


@pytest.mark.filterwarnings("ignore")
def test_the_guide_to_an_export_tool(tmp_path):
    if not Path(fake_tensor.cmake_prefix_path, "lib").exists():
        pytest.skip("fake_tensor runs from a build tree")
    for name, language in (("CMakeLists.txt", "cmake"), ("export_tool.cpp", "cpp")):
        [text] = blocks("guides/cpp-export.md", language)
        assert text == (ROOT / "examples/export_tool" / name).read_text()
        (tmp_path / name).write_text(text)
    model, images = Classifier(), torch.randn(7, 3, 32, 32)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    commands = blocks("guides/cpp-export.md", "sh")[0].replace("python", sys.executable)
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, check=True)
    program = fake_tensor.load_on_cpu(tmp_path / "model.pt2")
    torch.testing.assert_close(program.module()(images), model(images))

    other = Classifier().to(memory_format=torch.channels_last)
    torch.export.save(torch.export.export(other, (images,)), tmp_path / "other.pt2")
    subprocess.run(["build/export_tool", "other.pt2", "model.pt2"], cwd=tmp_path, check=True)
    program = fake_tensor.load_on_cpu(tmp_path / "model.pt2")
    torch.testing.assert_close(torch.export.unflatten(program)(images), other(images))


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text()
    members = [name for name in vars(fake_tensor.FakeTensorMode) if name[0] != "_"]
    names = [*fake_tensor.__all__, *fake_tensor.testing.__all__, *members]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
