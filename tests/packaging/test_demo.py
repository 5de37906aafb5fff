import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_cpp_demo_trains_both_models_at_full_size(build_dir):
    output = subprocess.check_output([build_dir / "examples" / "demo"], text=True)
    assert "ResNet-50 took a training step on cuda:0\n  parameters: 25557032," in output
    assert "Llama 8B took a training step on cuda:1\n  parameters: 8030261248," in output
    assert "[1, 2048, 128256] BFloat16 on cuda:1" in output


def test_python_demo_exports_and_trains():
    pytest.importorskip("torchvision")
    output = subprocess.check_output([sys.executable, EXAMPLES / "demo.py"], text=True)
    assert "with values on cuda:0\n" in output
    assert "took an SGD step on cuda:0" in output
