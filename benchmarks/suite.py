"""A suite of tests under `pytest --fake-cuda`, beside the same tests on the real CPU."""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.report import Figure, at_most, table

# Small models and many small operators, as in most projects' tests. They show our cost the most.
TESTS = """
import pytest, torch, torchvision, transformers
from torch.testing import assert_close

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = dict(vocab_size=99, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
Bert, Llama = transformers.BertForMaskedLM, transformers.LlamaForCausalLM
pytestmark = pytest.mark.parametrize("seed", range(10))

def learns(model, loss):
    optimizer, losses = torch.optim.AdamW(model.to(DEVICE).parameters()), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    return losses[-1] < losses[0]

def test_transformer(seed):
    torch.manual_seed(seed)
    model = Bert(Bert.config_class(**SIZES, num_attention_heads=4))
    tokens = torch.randint(99, (8, 32)).to(DEVICE)
    assert learns(model, lambda: model(tokens, labels=tokens).loss)

def test_generation(seed):
    torch.manual_seed(seed)
    model = Llama(Llama.config_class(**SIZES, num_attention_heads=4)).to(DEVICE)
    prompt = torch.randint(99, (2, 8)).to(DEVICE)
    cached, plain = (model.generate(prompt, max_new_tokens=8, use_cache=x) for x in (True, False))
    assert torch.equal(cached, plain)

def test_convolutions(seed):
    torch.manual_seed(seed)
    model, images = torchvision.models.resnet18(num_classes=4), torch.randn(4, 3, 32, 32).to(DEVICE)
    assert learns(model, lambda: model(images).logsumexp(1).mean())

@pytest.mark.parametrize("name", ["softmax", "cumsum", "logsumexp", "amax", "var"])
def test_operators(seed, name):
    x = torch.randn(4, 8, dtype=torch.double)
    function = lambda x: getattr(torch, name)(x, 1)
    assert_close(function(x.to(DEVICE)).cpu(), function(x))
    assert torch.autograd.gradcheck(function, x.to(DEVICE).requires_grad_())
"""
_TURNS = 3


def _seconds(folder: Path, *options: str) -> dict[str, float]:
    """For each test function, and for the session with its imports."""
    words = [sys.executable, "-m", "pytest", "-q", "--junitxml=results.xml", *options]
    subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    [session] = ElementTree.parse(folder / "results.xml").getroot()
    seconds = {"The tests alone": 0.0, "The session, with imports": float(session.attrib["time"])}
    for case in session.iter("testcase"):
        for name in ("The tests alone", case.attrib["name"].partition("[")[0]):
            seconds[name] = seconds.get(name, 0) + float(case.attrib["time"])
    return seconds


def suite() -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("test_suite.py").write_text(TESTS)
        turns = [(_seconds(folder, "--fake-cuda"), _seconds(folder)) for _ in range(_TURNS)]
    best = {x: [min(turn[side][x] for turn in turns) for side in (0, 1)] for x in turns[0][0]}
    rows: list[list[str | float]]
    rows = [[work, ours, real, ours / real] for work, (ours, real) in best.items()]
    print(table(["Seconds", "--fake-cuda", "real CPU", "Ratio"], rows))
    ours, real = best["The tests alone"]
    return [at_most(2, "A suite under `--fake-cuda`", "times the real CPU's time", ours / real)]
