"""A quick slice of the comparison with CUDA's host code. `make conformance` runs all of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cuda.compare import judge
from tests.cuda.null_driver.build import can_be_built
from tests.cuda.sides import ask

pytestmark = pytest.mark.skipif(not can_be_built(), reason="it needs PyPI's torch for CUDA")


def both_sides(*question):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda side: ask(side, *question), ["null", "fake"]))


@pytest.mark.parametrize(
    ("gpu", "suites", "entries"),
    [
        ("A100", ["float32", "examples", "waits", "allocator", "graphs"], ""),
        ("H100", ["attention", "realistic", "edges"], ""),
        ("B200", ["attention"], ""),
        ("H100", ["steps"], "resnet50_amp_nhwc|gpt2|top_p_sampling|recommender"),
    ],
    ids=["every_operator", "large_operators", "attention", "steps"],
)
def test_fake_cuda_gives_the_answers_of_the_host_code(gpu, suites, entries):
    if "steps" in suites:
        pytest.importorskip("timm")
    oracle, ours = both_sides(gpu, suites, entries, 1)
    for suite in suites:
        verdict = judge(suite, oracle[suite], ours[suite])
        assert verdict.equal and not verdict.wrong


@pytest.mark.parametrize(
    "change", [{"peak": 512}, {"waits": 1}, {"refusal": "forward"}, {"reserved": 1006}]
)
def test_a_difference_is_reported(change):
    truth = {"refusal": None, "peak": 1024, "waits": 0, "reserved": 1000}

    def wrong(answer):
        return judge("steps", {"op": {"case": [truth]}}, {"op": {"case": [answer]}}).wrong

    assert not wrong(truth | {"reserved": 1004})
    assert [aspect for _, aspect, _ in wrong(truth | change)["op"]] == list(change)
