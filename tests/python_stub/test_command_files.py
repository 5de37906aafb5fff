"""The command harms no file: in the kernel's view, and under the guard that stands in for it."""

import os
import subprocess

import pytest
import torch

from tests.python_stub.command import run

OLD = [
    "old.pt",
    "linked.bin",
    "removed.ckpt",
    "ck/a.pt",
    "ck/config.json",
    "by_child.pt",
    "data.csv",
]
WITHOUT_VIEW = """
import sys
from fake_tensor._command import main, view
def refuse():
    raise PermissionError(1, "Operation not permitted")
view._unshare = refuse
sys.exit(main.main())
"""
NEW_FILES = """\
import os, pathlib, numpy, torch
state = {"weight": torch.randn(600, 600, device="cuda"), "step": torch.tensor(7)}
os.makedirs("out/checkpoint-2")
torch.save(state, "out/checkpoint-2/model.pt")
for name in ("out/checkpoint-2/state.txt", "out/latest", "out/train.log", "results.json"):
    pathlib.Path(name).write_text("new")
numpy.save("features.npy", state["weight"].cpu().numpy())
os.makedirs("hub/checkpoints")
pathlib.Path("hub/checkpoints/downloaded.pth").write_text("new")
os.mkdir("export")
torch.save(torch.ones(600, 600).cuda(), "export/known.pt")
torch.save(state, "export/unknown.pt")
"""
HARM = """\
import shutil, subprocess
from safetensors.torch import load_file, save_file
steps = '''
torch.save(state, "old.pt"); assert torch.load("old.pt")["step"].item() == 7
save_file(state, "linked.bin"); assert load_file("linked.bin")["weight"].shape == (600, 600)
os.remove("removed.ckpt"); os.symlink("old.pt", "removed.ckpt")
pathlib.Path("ck/config.json").write_text("{}")
os.rename("ck", "ck.old"); assert sorted(os.listdir("ck.old")) == ["a.pt", "config.json"]
shutil.rmtree("ck.old" if os.path.exists("ck.old") else "ck")
os.remove("data.csv")
'''
for step in steps.strip().splitlines():
    try:
        exec(step)
    except PermissionError:
        print("refused")
"""
NATIVE = "subprocess.run('echo x > by_child.pt; echo y > by_child.log', shell=True, check=True)"


def has_view(folder):
    for name in "luwm":
        (folder / name).mkdir()
    mount = "mount -t overlay -o lowerdir=l,upperdir=u,workdir=w,userxattr overlay m"
    return subprocess.run(["unshare", "-Urm", *mount.split()], cwd=folder).returncode == 0


@pytest.mark.parametrize("in_view", [True, False])
def test_only_logs_downloads_and_what_is_asked_for_are_kept(tmp_path_factory, in_view):
    if in_view and not has_view(tmp_path_factory.mktemp("trial")):
        pytest.skip("the kernel allows no overlay here")
    folder = tmp_path_factory.mktemp("a b,c:d")
    (folder / "ck").mkdir()
    for name in OLD:
        (folder / name).write_text("precious")
    start = ("-m", "fake_tensor") if in_view else ("-c", WITHOUT_VIEW)
    source = NEW_FILES + HARM + NATIVE * in_view
    done = run(
        folder, source, "--keep", "export", start=start, variables={"TORCH_HOME": str(folder)}
    )

    assert (done.returncode, done.stdout) == (0, "" if in_view else "refused\n" * 7), done.stderr
    assert ("no copy-on-write view" in done.stderr) != in_view
    assert {(folder / name).read_text() for name in OLD} == {"precious"}
    kept = {"out/train.log", "results.json", "hub/checkpoints/downloaded.pth", "export/known.pt"}
    kept |= {"by_child.log"} if in_view else set()
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {*OLD, *kept, "script.py", "report.json"}
    assert not (folder / "out/checkpoint-2").exists()
    assert torch.load(folder / "export/known.pt", "cpu").sum() == 600 * 600
    listed = {
        os.path.relpath(x["path"], folder): x["action"] for x in done.report["skipped_writes"]
    }
    assert listed["out/checkpoint-2/model.pt"] == "torch.save" and listed["features.npy"] == "write"
    assert listed["export/unknown.pt"] == "its values are unknown"


def test_a_traceback_starts_in_the_script(tmp_path):
    done = run(tmp_path, "import torch\ntorch.save(torch.ones(1).cuda(), 'no/such/folder.pt')")
    first_frame = done.stderr.split("Traceback (most recent call last):\n")[1].partition("\n")[0]
    assert first_frame.endswith('script.py", line 2, in <module>') and done.returncode == 1
