"""The two exceptions: what lies under --keep, and complete downloads."""

import hashlib
import http.server
import threading
from pathlib import Path

import pytest
import torch

from fake_tensor._command.files import keeping
from tests.files.linux import both, run, tree, write

OLD = {"out/log": "old", "out/stale.pt": "old", "out/untouched": "old", "results.json": "old"}
WRITES = """\
import os, pathlib, subprocess, torch
os.makedirs("out/new/empty")
os.remove("out/stale.pt")
torch.save(torch.ones(600, 600).cuda(), "out/new/known.pt")
os.symlink(os.path.abspath("out/new"), "out/latest")
for name in ("out/log", "results.json"):
    pathlib.Path(name).write_text("new")
"""


@both
def test_all_under_keep_is_kept_and_nothing_is_removed(tmp_path, kernel):
    write(tmp_path, OLD)
    done = run(kernel, tmp_path, WRITES + "open('data.zip', 'w').truncate(2**24)", "--keep", "out/")
    assert {name: (tmp_path / name).read_text() for name in OLD} == OLD | {"out/log": "new"}
    assert torch.load(tmp_path / "out/new/known.pt", "cpu").sum() == 600 * 600
    assert (tmp_path / "out/latest").readlink() == tmp_path / "out/new"
    kept = ["out/latest", "out/log", "out/new/known.pt"]
    assert set(tree(tmp_path)) == {*OLD, *kept, "out", "out/new", "out/new/empty"}
    assert done.report["kept_writes"] == [f"{tmp_path}/{name}" for name in kept]
    dropped = {x["path"]: x["action"] for x in done.report["skipped_writes"]}
    assert dropped[f"{tmp_path}/out/stale.pt"] == "remove"
    assert Path(f"{done.report['outputs']}{tmp_path}/results.json").read_text() == "new"
    assert f"--keep {tmp_path}/data.zip" in done.stderr


STEPS = "optimizer = torch.optim.SGD([torch.ones(1, device='cuda')]); optimizer.step()"
UNKNOWN = "torch.randn(2, device='cuda')"
WRITER = "subprocess.Popen(['sleep', '3'], stdout=open('out/late', 'w'), stderr=-3)"


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("raise KeyboardInterrupt", "status 130"),
        ("os.abort()", "status 134"),
        ("torch.save(torch.randn(2, device='cuda'), 'out/new/unknown.pt')", "placeholders"),
        ("os.remove('out/untouched'); os.mkdir('out/untouched')", "would have to be removed"),
        (STEPS, "--max-steps ended the run"),
        (WRITER, "still writing"),
        (f"import gzip; torch.save({UNKNOWN}, gzip.open('out/x.gz', 'wb'))", "compressed"),
        (f"{UNKNOWN}.cpu().numpy().tofile('out/stale.pt')", "numpy gave assumed values"),
        ("import threading; threading.Thread(target=[].pop).start()", "ended with IndexError"),
    ],
)
def test_none_is_kept_unless_all_can_be(tmp_path, ending, cause):
    write(tmp_path, OLD)
    before = tree(tmp_path)
    done = run("overlay", tmp_path, WRITES + ending, "--keep", "out", "--max-steps", "1")
    assert tree(tmp_path) == before and not done.report["kept_writes"]
    assert cause in next(note for note in done.report["notes"] if "nothing under --keep" in note)


def test_a_file_that_names_the_mirror_is_not_kept(tmp_path):
    source = "import os; print(os.getcwd(), file=open('where', 'w'))"
    done = run("mirror", tmp_path, source, "--keep", "where")
    assert not (tmp_path / "where").exists() and "names a file in the temporary" in done.stderr


SIBLINGS = """\
import pathlib, pickle, shutil, sqlite3, subprocess, torch
shutil.rmtree("../old")
(pathlib.Path("../runs").resolve() / "log").write_text("new")
sqlite3.connect("../other/db").execute("create table t(x)")
assert subprocess.check_output("find ../data -type f".split()) == b"../data/a/1.png\\n"
assert pickle.loads(pickle.dumps(torch.arange(3))).tolist() == [0, 1, 2]
"""


@both
def test_folders_beside_the_scripts_look_as_they_are(tmp_path, kernel):
    write(tmp_path, dict.fromkeys(["job/x", "old/a/x", "runs/log", "other/db", "data/a/1.png"], ""))
    before = tree(tmp_path)
    done = run(kernel, tmp_path / "job", SIBLINGS)
    assert done.returncode == 0 and tree(tmp_path) == before, done.stderr
    assert not any("1.png" in each["path"] for each in done.report["skipped_writes"])


def test_an_interrupt_while_files_are_replaced_puts_all_back(tmp_path, monkeypatch):
    write(tmp_path, {"real/a": "old", "real/c": "old", "new": "new"})
    replace = Path.replace

    def interrupted(draft, path):
        if path.name == "c" and draft.suffix != ".old":
            raise KeyboardInterrupt
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", interrupted)
    files = {tmp_path / "real" / name: tmp_path / "new" for name in ("a", "b/b", "c")}
    with pytest.raises(KeyboardInterrupt):
        keeping._put_all(files, keeping._copy)
    assert {x.name: x.read_text() for x in (tmp_path / "real").iterdir()} == dict(a="old", c="old")


class Hub(http.server.BaseHTTPRequestHandler):
    """Each file holds its own name. Half of one with "cut" in it never comes."""

    def do_HEAD(self):
        content = self.path.rpartition("/")[2].encode()
        tag = hashlib.sha256(content).hexdigest() if b"child" in content else content.hex()
        self.send_response(200)
        self.send_header("ETag", f'"{tag}"')
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("Content-Length", len(content) * (1 + (b"cut" in content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


DOWNLOADS = """\
import os, pathlib, subprocess, sys, torch
from huggingface_hub import constants, hf_hub_download
hf_hub_download("a/b", "whole.bin")
pathlib.Path(hf_hub_download("a/b", "edited.json")).write_text("computed")
child = "import huggingface_hub; huggingface_hub.hf_hub_download('a/b', 'by_child.bin')"
subprocess.run([sys.executable, "-c", child], check=True)
hub = pathlib.Path(constants.HF_HUB_CACHE)
checkpoints = pathlib.Path(torch.hub.get_dir(), "checkpoints")
checkpoints.mkdir(parents=True)
torch.hub.download_url_to_file(constants.ENDPOINT + "/whole.pth", checkpoints / "whole.pth")
torch.hub.download_url_to_file(constants.ENDPOINT + "/cut.pth", checkpoints / "cut.pth")
(hub.parent / "datasets").mkdir()
for made in ("models--a--b/blobs/x.incomplete", "../datasets/x.arrow", checkpoints / "x"):
    (hub / made).write_text("computed")
sys.exit(1)
"""


@both
def test_only_complete_downloads_are_kept(tmp_path, kernel):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "0",
            "TORCH_HOME": str(tmp_path / "torch"),
        }
        try:
            done = run(kernel, tmp_path, DOWNLOADS, variables=variables)
        finally:
            server.shutdown()
    contents = sorted(facts[4] for facts in tree(tmp_path).values() if facts[4] is not None)
    assert contents == [b"by_child.bin", b"c" * 40, b"whole.bin", b"whole.pth"], done.stderr
    snapshot = tmp_path / "hf/hub/models--a--b/snapshots" / ("c" * 40)
    assert {x.name: x.read_text() for x in snapshot.iterdir()} == {
        name: name for name in ("whole.bin", "by_child.bin")
    }
