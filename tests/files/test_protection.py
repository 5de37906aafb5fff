"""After a run every real file is as it was, and to the script the files behave as real ones."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.files import operations
from tests.files.linux import COLLEAGUE, GROUP, both, run, tree, write

OPERATIONS = Path(operations.__file__).read_text()
# As in a folder that is too large to be copied in advance.
NO_COPIES = """
import sys
from fake_tensor._command import main, files
files.mirror._BYTES_COPIED_IN_ADVANCE = 0
sys.exit(main.main())
"""


def filled(folder):
    write(folder, {name: f"precious {name}" for name in operations.FILES})
    return folder


def real_outcomes(folder, seed):
    (filled(folder / "own") / "script.py").write_text(OPERATIONS)
    line = [sys.executable, "script.py", seed, bytes(filled(folder / "other")).hex()]
    return subprocess.check_output(line, cwd=folder / "own", text=True)


@pytest.mark.parametrize("seed", ["1", "2"])
@pytest.mark.parametrize("kernel", ["overlay", "mirror"])
def test_random_operations_act_as_for_real_and_change_nothing(tmp_path, kernel, seed):
    expected = real_outcomes(tmp_path / "real", seed)
    assert expected.count("done") > 50
    folder = tmp_path / "a b,c:d"
    own, other = filled(folder / "own"), filled(folder / "other")
    before = tree(folder)
    done = run(kernel, own, OPERATIONS, arguments=[seed, bytes(other).hex()])
    assert done.stdout.splitlines() == expected.splitlines(), done.stderr
    assert tree(folder) == before


@pytest.mark.parametrize("seed", ["3", "4"])
def test_random_operations_on_files_that_the_mirror_only_links_to(tmp_path, seed):
    own = filled(tmp_path / "own")
    before = tree(own)
    arguments = [seed, bytes(own).hex()]
    done = run("mirror", own, OPERATIONS, arguments=arguments, start=("-c", NO_COPIES))
    assert done.stdout.count("done") > 50 and tree(own) == before, done.stderr


@pytest.fixture
def of_a_group():
    """A colleague's folder, in which the user may write as a member of its group."""
    folder = Path(tempfile.mkdtemp())
    yield folder
    shutil.rmtree(folder)


@both
def test_a_user_works_in_the_folder_of_a_group(tmp_path, of_a_group, kernel):
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    own, other = filled(of_a_group / "own"), filled(of_a_group / "other")
    for path in (of_a_group, *of_a_group.rglob("*")):
        os.chown(path, COLLEAGUE, GROUP)
        path.chmod(0o2775 if path.is_dir() else 0o664)
    before = tree(of_a_group)
    source = """if 1:
        import os, pathlib, shutil, torch
        torch.save(torch.ones(1), "a/b/x.pt")
        print("more", file=open("a/y.log", "a"), flush=True)
        os.rename("z", "a/b/c/z2")
        os.rename("d e", "moved")
        shutil.rmtree("a/b/c")
        assert os.system("echo x > ../other/new; mv x.pt a/b/new.pt") == 0
        print(torch.load("a/b/x.pt").item(), open("a/y.log").read(), open("a/b/new.pt").read())
    """
    done = run(kernel, own, source, as_user=True, arguments=[other], variables={"HOME": "/"})
    assert done.stdout == "1.0 precious a/y.logmore\n precious ./x.pt\n", done.stderr
    assert tree(of_a_group) == before


LARGE = """\
import os, pathlib, sys, numpy, torch
here = pathlib.Path(__file__).resolve().parent
numpy.memmap(here / "large.bin", "uint8", "r+")[5] = 7
assert numpy.fromfile("large.bin", "uint8")[4:7].tolist() == [120, 7, 120]
torch.save(torch.ones(3).cuda(), "last.pt")
assert torch.load("last.pt").sum().item() == 3
assert len(list(pathlib.Path("data").rglob("*.jpg"))) == 2
for folder in (sys.argv[1].partition("=")[2], os.environ["RUNS"], os.path.expanduser("~/.cache/x")):
    os.makedirs(folder, exist_ok=True)
    (pathlib.Path(folder).resolve() / "log").write_text("new")
"""


@both
def test_files_past_the_bounds_and_paths_outside_the_folder_can_be_written(tmp_path, kernel):
    own = tmp_path / "own"
    names = ["own/large.bin", "own/last.pt", "own/data/a/b/1.jpg", "own/data/c/2.jpg", "runs/log"]
    write(tmp_path, dict.fromkeys([*names, "home/.cache/old"], "x" * 5000))
    start = NO_COPIES.replace("= 0", "= 1000; files.places._MOST_ENTRIES = 4")
    variables = {"RUNS": str(tmp_path / "runs"), "HOME": str(tmp_path / "home")}
    before = tree(tmp_path)
    arguments = [f"--out={tmp_path}/new/out"]
    done = run(kernel, own, LARGE, start=("-c", start), arguments=arguments, variables=variables)
    assert done.returncode == 0 and tree(tmp_path) == before, done.stderr
    outputs = Path(done.report["outputs"] + str(tmp_path))
    written = {str(path.relative_to(outputs)) for path in outputs.rglob("*") if path.is_file()}
    assert written == {*names[:2], "runs/log", "new/out/log", "home/.cache/x/log"}


@both
def test_sockets_workers_and_shared_memory_work_and_leave_nothing(tmp_path, kernel):
    old = Path(tempfile.mkdtemp(dir="/dev/shm"))
    write(old, {"data": "precious"})
    source = f"""if 1:
        import os, socket, torch
        socket.socket(socket.AF_UNIX).connect("logger.sock")
        socket.socket(socket.AF_UNIX).connect("{tmp_path}/logger.sock")
        print(*torch.utils.data.DataLoader(range(2), num_workers=1).__iter__().__next__().tolist())
        os.system("echo x > {old}/data; rm -r {old}; echo x > {old}.new; echo out > /dev/stdout")
    """
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "logger.sock"))
        server.listen()
        done = run(kernel, tmp_path, source)
    assert sorted(done.stdout.split()) == ["0", "out"], done.stderr
    assert (old / "data").read_text() == "precious" and not os.path.exists(f"{old}.new")
    shutil.rmtree(old)


def test_with_no_protection_it_refuses_to_start_unless_told_to(tmp_path):
    source = "open('new', 'w')"
    refused = run("nothing", tmp_path, source)
    assert refused.returncode == 2 and "--unprotected" in refused.stderr and not tree(tmp_path)
    assert run("nothing", tmp_path, source, "--unprotected").returncode == 0
    assert list(tree(tmp_path)) == ["new"]


def test_a_refused_path_is_named_and_locations_are_the_real_ones(tmp_path):
    source = f"import torch; torch.ones(1).cuda(); open('{tmp_path}/log', 'w')"
    done = run("mirror", tmp_path, source)
    assert done.returncode == 1 and f"a change to {tmp_path}/log" in done.report["reason"]
    assert done.report["transfers"][0]["location"] == f"{tmp_path}/script.py:1"


def test_a_killed_command_changes_nothing_and_a_later_one_clears_its_folder(tmp_path):
    own, temporary = tmp_path / "own", tmp_path / "temporary"
    write(tmp_path, {"own/old": "precious", "temporary/other": ""})
    before, variables = tree(own), {"TMPDIR": str(temporary)}
    (own / "script.py").write_text("open('old', 'w'); print(flush=True); input()")
    line, pipe = [sys.executable, "-m", "fake_tensor", "script.py"], subprocess.PIPE
    with subprocess.Popen(line, 0, None, pipe, pipe, cwd=own, env=os.environ | variables) as killed:
        killed.stdout.readline()
        killed.send_signal(signal.SIGKILL)
        killed.stdout.read()
    assert tree(own) == before
    [runs] = temporary.glob("fake-tensor-*")
    for number in range(25):
        write(runs, {f"{number}/running": str(5 * 2**30 if number == 24 else 0)})
        os.utime(runs / f"{number}/running", (number, number))
    latest = Path(run("overlay", own, "", variables=variables).report["outputs"]).parent
    assert {path.name for path in runs.iterdir()} == {
        "compiled",
        latest.name,
        *map(str, range(5, 24)),
    }


def test_a_traceback_starts_in_the_script(tmp_path):
    source = "import torch\ntorch.save(torch.ones(1).cuda(), 'no/such/folder.pt')"
    done = run("overlay", tmp_path, source)
    first_frame = done.stderr.split("Traceback (most recent call last):\n")[1].partition("\n")[0]
    assert first_frame.endswith('script.py", line 2, in <module>') and done.returncode == 1
