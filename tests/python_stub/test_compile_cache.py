"""The command's own cache of compiled graphs."""

import json

import pytest

from tests.files.linux import both, run

pytest.importorskip("triton")

SCRIPT = """
import json, torch
from torch._dynamo.utils import counters

@torch.library.custom_op("cached::widen", mutates_args=())
def widen(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

widen.register_fake(torch.empty_like)
widen.register_autograd(lambda _, grad: widen(grad.repeat(WIDTH, 1))[: len(grad)])
model = torch.nn.Linear(256, 256).cuda()
step = torch.compile(lambda x: widen(model(x).relu()).sum())
for _ in range(2):
    step(torch.empty(4096, 256, device="cuda")).backward()
print(json.dumps(counters["aot_autograd"]))
"""


@both
def test_a_second_run_compiles_nothing_and_reports_the_same(tmp_path, kernel):
    for name in ("project", "temporary", "real cache"):
        (tmp_path / name).mkdir()
    variables = {"TMPDIR": str(tmp_path / "temporary")}
    variables["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "real cache")

    def run_with(width):
        done = run(
            kernel, tmp_path / "project", SCRIPT.replace("WIDTH", width), variables=variables
        )
        figures = [done.report[key] for key in ("verdict", "memory", "time", "transfers")]
        return json.loads(done.stdout).get("autograd_cache_hit", 0), figures

    first, second, edited = map(run_with, ("1", "1", "8"))
    assert (first[0], second[0], edited[0]) == (0, 1, 0)
    assert first[1] == second[1] != edited[1]
    assert list((tmp_path / "real cache").iterdir()) == []
