"""What the package changes in PyTorch: all of it is documented, and none of it shows."""

import functools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch.utils._triton import has_triton

import fake_tensor
from fake_tensor._command.patches import PATCHES as OF_THE_COMMAND
from fake_tensor._patches import PATCHES
from fake_tensor._patching.lifetimes import Lifetime, expand

TABLE = PATCHES + OF_THE_COMMAND
ROOT = Path(__file__).parents[2]


def run(*pieces, cwd=None):
    """In a new process, where no mode has begun."""
    code = "\n".join(map(textwrap.dedent, pieces))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done


def documented_form(group):
    names = (pattern.replace(":", ".").rstrip(".?") for pattern in group.handlers)
    return f"| {', '.join(f'`{name}`' for name in names)} | {group.reason} |"


@pytest.mark.parametrize("lifetime", Lifetime)
def test_the_doc_has_the_table(lifetime):
    page = (ROOT / "docs/reference/process-effects.md").read_text()
    section = page.partition(f"### {lifetime.value}\n")[2].partition("\n#")[0]
    rows = [line for line in section.splitlines() if line.startswith("| `")]
    assert rows == [documented_form(group) for group in TABLE if group.lifetime is lifetime]


SNAPSHOT = """
    import sys, types, torch

    def snapshot():
        '''Each attribute of torch's modules and classes, and the code of each function.'''
        found = {}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in ("torch", "threading", "builtins", "os", "io"):
                classes = {k: v for k, v in vars(module).items() if issubclass(type(v), type)}
                for path, owner in [("", module), *classes.items()]:
                    for key, value in vars(owner).items():
                        code = value.__code__ if type(value) is types.FunctionType else None
                        found[name, path, key] = value, code
        return found

    def changed(before):
        after = snapshot()
        return {
            id(before[key][0]): key for key in before
            if key in after and not key[2].startswith("__")
            and any(old is not new for old, new in zip(before[key], after[key]))
        }
"""


def test_the_import_changes_only_what_the_table_says():
    at_import = [
        target
        for group in TABLE
        if group.lifetime is Lifetime.IMPORT
        for pattern in group.handlers
        for target in expand(pattern)
    ]
    assert len(at_import) <= 30
    code = """
        import torch.export.pt2_archive._package
        before = snapshot()
        import fake_tensor
        print(*sorted(f"{module}:{name}" for module, _, name in changed(before).values()))
    """
    changed = run(SNAPSHOT, code).stdout.split()
    hooked = tuple(target for target in at_import if target.endswith(":"))
    assert [name for name in changed if not name.startswith(hooked)] == sorted(
        set(at_import) - set(hooked)
    )


def test_no_patch_shows_to_pickle_or_inspect():
    """PyTorch's functions are described first, before anything of ours is imported."""
    targets = [
        target
        for group in TABLE
        if group.lifetime in (Lifetime.IMPORT, Lifetime.FIRST_MODE) and group.needed
        for pattern in group.handlers
        for target in expand(pattern)
        if target.startswith(("torch:", "torch.", "threading")) and not target.endswith(":")
    ]
    code = f"""
        import contextlib, functools, importlib, inspect, pickle, torch

        def find(target):
            module, _, path = target.partition(":")
            return functools.reduce(getattr, path.split("."), importlib.import_module(module))

        def looks(function):
            answers = [type(function), function.__doc__]
            for ask in (inspect.signature, inspect.getfullargspec, inspect.getsource, pickle.dumps):
                try:
                    answers.append(ask(function))
                except Exception as error:
                    answers.append(type(error))
            return answers

        before = {{}}
        for target in {targets}:
            with contextlib.suppress(AttributeError, ImportError):
                if inspect.isroutine(find(target)):
                    before[target] = find(target), looks(find(target))
        assert len(before) > 90

        def check():
            for target, (function, seen) in before.items():
                assert find(target) == function and looks(find(target)) == seen, target

        import fake_tensor
        check()
        with fake_tensor.FakeTensorMode():
            check()
        check()
    """
    assert run(code).stderr == ""


def test_no_patch_shows_to_dynamo():
    code = """
        import copy, fake_tensor, torch
        from torch import nn

        class Recurrent(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm = nn.LSTM(8, 4)

            def forward(self, x):
                self.lstm.flatten_parameters()
                return self.lstm(x)[0]

        relu = nn.ReLU()
        layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 1)

        def everything(x):
            x = relu.to(x.device).cpu()(encoder(x)) + x.new_tensor([1.0]) + x.new(x.shape).zero_()
            x = nn.utils.rnn.invert_permutation(x[0, :, 0].argsort()).view(3, 1) * x
            return x + torch.cuda.is_available() + torch.backends.cudnn.is_acceptable(x)

        for _ in ("before a mode", "after one"):
            torch._dynamo.reset()
            x = torch.rand(2, 3, 8)
            torch.export.export(Recurrent(), (x,), strict=True)
            compiled = torch.compile(everything, backend="eager", fullgraph=True)
            torch.testing.assert_close(compiled(x), everything(x))
            with fake_tensor.FakeTensorMode():
                pass
    """
    run(code)


def test_a_library_that_renamed_a_target_still_imports(tmp_path):
    (tmp_path / "safetensors").mkdir()
    (tmp_path / "safetensors/__init__.py").write_text("")
    (tmp_path / "safetensors/torch.py").write_text("def save_model(tensor):\n    return 'saved'\n")
    code = """
        import fake_tensor, pytest, torch
        with fake_tensor.FakeTensorMode():
            fake = torch.ones(2, device="cuda")
        from safetensors.torch import save_model
        assert save_model(torch.ones(2)) == "saved"
        with pytest.raises(fake_tensor.UnsupportedOperatorError, match="torch.save_model"):
            save_model(fake)
    """
    run(code, cwd=tmp_path)


def test_a_cached_answer_about_gpus_does_not_cross_the_boundary():
    @functools.cache
    def best_device():
        return "cuda" if torch.cuda.is_available() else "cpu"

    outside = has_triton(), best_device()
    with fake_tensor.FakeTensorMode():
        has_triton()
        assert best_device() == "cuda"
    assert (has_triton(), best_device()) == outside


@pytest.mark.parametrize("size", [None, 4])
def test_a_cache_keeps_its_entries_and_gains_no_fake_ones(size):
    @functools.lru_cache(size)
    def table(length):
        return [torch.ones(length, device="cuda" if torch.cuda.is_available() else "cpu")]

    @functools.lru_cache(size)
    def mask(length):
        return {"mask": torch.ones(length)}

    for cache in (table, mask):
        own = cache(1)
        with fake_tensor.FakeTensorMode():
            assert cache(1) is own and (fake := cache(2)) is cache(2)
        assert cache(1) is own and cache(2) is not fake


def test_a_cache_can_be_cleared_in_a_mode_and_its_tensors_are_freed():
    mask = functools.lru_cache(2)(lambda length: torch.ones(length, device="cuda"))
    with fake_tensor.FakeTensorMode() as mode:
        for length in range(1, 9):
            mask(length)
        assert (mode.memory().allocated, mask.cache_info().currsize) == (2 * 512, 2)
        mask.cache_clear()
        assert mode.memory().allocated == 0


def test_the_version_is_that_of_the_distribution():
    assert f'version = "{fake_tensor.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_a_cached_answer_is_forgotten_after_gc_freeze():
    pytest.importorskip("triton")
    code = """import gc, fake_tensor; from torch.utils._triton import has_triton
has_triton(); gc.freeze()
with fake_tensor.FakeTensorMode(): assert has_triton()"""
    subprocess.run([sys.executable, "-c", code], check=True)
