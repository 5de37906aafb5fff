"""The time from `import fake_tensor` to the first fake tensor, once torch is loaded."""

import subprocess
import sys

from benchmarks.report import Figure, at_most

# A script, because this package has loaded more of torch than `import torch` does.
SCRIPT = """
import time
import torch

start = time.perf_counter()
import fake_tensor
with fake_tensor.FakeTensorMode():
    tensor = torch.empty(2, device="cuda")
print(time.perf_counter() - start)
assert fake_tensor.is_fake(tensor) and tensor.is_cuda
"""


def import_time() -> list[Figure]:
    seconds = min(float(subprocess.check_output([sys.executable, "-c", SCRIPT])) for _ in range(3))
    return [at_most(100, "`import fake_tensor` and the first mode", "ms", seconds * 1e3)]
