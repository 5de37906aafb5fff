"""Every Python example of the README and the manual runs, and does what its page says.

- Each example runs alone, in an empty folder. In the manual it may assume the imports of PREAMBLE.
- A `text` block right after an example is what the example prints, or its error's message.
- `# raises SomeError` marks a line that must raise that error.
- An example that defines `test_...` is run by pytest.
- `<!-- not run: the reason -->` on the line above an example leaves it out.
"""

import re
import runpy
import traceback
from pathlib import Path

import pytest
import torch

import fake_tensor

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PREAMBLE = {"torch": torch, "fake_tensor": fake_tensor}
PREAMBLE["FakeTensorMode"] = fake_tensor.FakeTensorMode
EXAMPLE = re.compile(
    r"(?:<!-- not run: (?P<excuse>[^\n]+) -->\n)?"
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def examples():
    for page in PAGES:
        text = page.read_text()
        for found in EXAMPLE.finditer(text):
            line = text.count("\n", 0, found.start("code"))
            marks = [pytest.mark.skip(reason=found["excuse"])] if found["excuse"] else []
            preamble = PREAMBLE if page.parent != ROOT else {}
            name = f"{page.relative_to(ROOT)}:{line}"
            yield pytest.param(found["code"], found["output"], preamble, id=name, marks=marks)


def check(code, output, preamble, folder, capsys):
    # Triton and pytest read the source from a file, and pytest wants a new name for each.
    file = folder / f"example_{folder.name}.py"
    file.write_text(code)
    if re.search(r"^(def )?test_", code, re.MULTILINE):
        assert pytest.main([str(file), "-p", "no:cacheprovider"]) == pytest.ExitCode.OK
    elif raising := re.search(r"# raises (\w+)", code):
        with pytest.raises(Exception) as error:
            runpy.run_path(str(file), preamble)
        frames = [f for f in traceback.extract_tb(error.tb) if f.filename == str(file)]
        assert raising[0] in frames[0].line and error.typename == raising[1], error.getrepr()
        assert output is None or output.strip() == str(error.value)
    else:
        runpy.run_path(str(file), preamble)
        assert output is None or output == capsys.readouterr().out


@pytest.mark.parametrize(("code", "output", "preamble"), list(examples()))
def test_the_example_runs(code, output, preamble, tmp_path, monkeypatch, capsys):
    if "import triton" in code:
        pytest.importorskip("triton")
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng(devices=[]):
        check(code, output, preamble, tmp_path, capsys)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("print(1)", "2\n"),
        ("pass  # raises ValueError", None),
        ("1 / 0  # raises ValueError", None),
        ("int('a')\nint('b')  # raises ValueError", None),
        ("int('a')  # raises ValueError", "another message\n"),
        ("def test_it():\n    assert False", None),
    ],
)
def test_an_example_that_does_not_do_what_it_says_fails(code, output, tmp_path, capsys):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        check(code, output, {}, tmp_path, capsys)


def test_no_example_is_overlooked():
    fences = sum(len(re.findall(r"``` *py", page.read_text(), re.IGNORECASE)) for page in PAGES)
    assert len(list(examples())) == fences > 0
