"""The folder of a run, which outlives it with all that the script wrote."""

import contextlib
import fcntl
import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from .protection import Change

_MOST_RUNS = 20
_MOST_BYTES = 4 * 2**30


def own_folder() -> Path:
    """This user's folder for runs. Its name can be foreseen, so it must really be theirs."""
    parents = [Path(x).resolve() for x in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
    outside = (x for x in parents if not x.is_relative_to(Path.cwd()) and os.access(x, os.W_OK))
    folder = Path(next(outside, parents[0]), f"fake-tensor-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise NotADirectoryError(f"{folder} is not a folder of yours. Set TMPDIR to another place.")
    return folder.resolve()


def in_memory(work: Path) -> Path:
    """A second folder for the work of a run, on another file system."""
    return Path(f"/dev/shm/fake-tensor-{work.parent.name}")


def remove(folder: Path) -> None:
    """Also what the script, or the kernel for its overlay, has made unreadable."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _clear_old_runs(runs: Path) -> None:
    ended = []
    for lock in runs.glob("*/running"):
        with contextlib.suppress(OSError), lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ended.append((lock.stat().st_mtime, lock.parent, int(file.read() or 0)))
    sizes: list[int] = []
    for _, folder, size in sorted(ended, reverse=True):
        is_past_bounds = len(sizes) + 1 >= _MOST_RUNS or sum(sizes) + size > _MOST_BYTES
        # The work of a run is still there if the command was killed.
        if is_past_bounds or (folder / "work").exists():
            remove(in_memory(folder / "work"))
            remove(folder)
        else:
            sizes.append(size)


@contextlib.contextmanager
def new_run() -> Iterator[tuple[Path, Path]]:
    """Gives a folder to work in, which goes afterwards, and one for the outputs, which stays."""
    runs = own_folder()
    _clear_old_runs(runs)
    folder = Path(tempfile.mkdtemp(prefix="", dir=runs))
    with (folder / "starting").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "starting").rename(folder / "running")
        work, outputs, process = folder / "work", folder / "outputs", os.getpid()
        work.mkdir()
        outputs.mkdir()
        try:
            yield work, outputs
        finally:
            if os.getpid() == process:  # the script is a fork of this process
                remove(work)
                remove(in_memory(work))
                lock.write(str(sum(path.lstat().st_size for path in outputs.rglob("*"))))


def _is_as_before(path: Path, content: Path) -> bool:
    if not os.path.lexists(path) or content.is_dir() and not content.is_symlink():
        return False
    if content.is_symlink() or path.is_symlink():
        return content.is_symlink() and path.is_symlink() and content.readlink() == path.readlink()
    return content.stat().st_mode == path.stat().st_mode and filecmp.cmp(path, content, False)


def collect(changes: Iterable[Change], outputs: Path) -> dict[Path, Path | None]:
    """Moves each new content into `outputs`, under its whole path. Gives where they now lie."""
    collected: dict[Path, Path | None] = {}
    for path, content in list(changes):
        if path.is_relative_to(outputs.parent.parent):
            continue
        if content is None:
            collected[path] = None
            continue
        with contextlib.suppress(OSError):  # the two cannot be compared
            if _is_as_before(path, content):
                continue
        place = outputs / path.relative_to("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # a process that outlives the run removed it
            is_folder = stat.S_ISDIR(content.lstat().st_mode)
            place.mkdir(exist_ok=True) if is_folder else shutil.move(content, place)
            collected[path] = place
    return collected
