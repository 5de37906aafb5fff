"""The two exceptions to the rule that a run changes no real file: --keep, and downloads."""

import collections
import contextlib
import mmap
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import _C
from ..._serialization.records import LEFT_OUT
from .. import journal
from . import downloads

_LARGE = 8 * 2**20


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _copy(content: Path, draft: Path) -> None:
    shutil.copy2(content, draft, follow_symlinks=False)


def _link(content: Path, draft: Path) -> None:
    """Takes no time and no space where both lie on one file system."""
    try:
        os.link(content, draft, follow_symlinks=False)
    except OSError:
        _copy(content, draft)


def _put_all(files: dict[Path, Path], make_draft: Callable[[Path, Path], None]) -> None:
    """Gives each path its content. After an error or an interrupt, all are as they were."""
    with contextlib.ExitStack() as undo:
        drafts = {}
        for path, content in files.items():
            for folder in [*reversed(path.parents), *[path] * _is_folder(content)]:
                if not folder.exists():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                elif not _is_folder(folder):
                    raise FileExistsError(f"{folder} is no folder, and would have to be removed")
            if _is_folder(content):
                continue
            if _is_folder(path):
                raise IsADirectoryError(f"{path} is a folder, and would have to be removed")
            drafts[path] = path.with_name(f".fake-tensor-{secrets.token_hex(8)}")
            undo.callback(drafts[path].unlink, missing_ok=True)
            make_draft(content, drafts[path])
        olds = {path: draft.with_suffix(".old") for path, draft in drafts.items()}
        for path, draft in drafts.items():
            if os.path.lexists(path):
                undo.callback(olds[path].unlink, missing_ok=True)
                _link(path, olds[path])
                undo.callback(olds[path].replace, path)
            else:
                undo.callback(path.unlink, missing_ok=True)
            draft.replace(path)
        undo.pop_all()
    for old in olds.values():
        old.unlink(missing_ok=True)


def _flaw(path: Path, content: Path, started: float, report: dict[str, Any]) -> str | None:
    """Why this file must not be kept."""
    if os.path.lexists(path) and not _is_folder(content):
        if path.lstat().st_ctime > started:
            return f"another program changed {path} meanwhile"
        if report["is_cut_short"]:
            return f"--max-steps ended the run, so {path} would be replaced by an unfinished file"
    if content.is_symlink() or not content.is_file():
        return None
    if path in journal.notes("unfinished"):
        return f"a process that the script started was still writing {path}"
    with content.open("rb") as file:
        if content.stat().st_size == 0:
            return None
        # Anywhere in the file, since a distributed checkpoint has many archives in one.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            marks = (f"/{_C.Placeholders.RECORD}", f'"{LEFT_OUT}":')
            if any(data.find(mark.encode()) >= 0 for mark in marks):
                return f"{path} has placeholders for unknown values"
            if journal.prefix and data.find(os.fsencode(journal.prefix)) >= 0:
                return f"{path} names a file in the temporary mirror"
            is_binary = data.find(b"\0") >= 0
    if is_binary and (journal.folder / "placeholders in a stream").exists():
        return f"the script saved placeholders to a stream, and {path} may hold them compressed"
    ops = (made["op"] for made in report["assumptions"])
    if is_binary and path.exists() and (op := next((x for x in ops if "::" not in x), None)):
        return f"{op} gave assumed values, and {path} may be replaced by them"
    return None


class Outcome:
    """What becomes of the changes of one run."""

    def __init__(self, changes: dict[Path, Path | None]) -> None:
        self._changes = changes
        self._written = {path: content for path, content in changes.items() if content}
        self._kept: set[Path] = set()
        self._reasons: dict[Path, str] = {}
        self.notes: list[str] = []

    def keep_downloads(self) -> None:
        for group in list(downloads.complete(self._written)):
            try:
                _put_all(group, _link)
            except OSError as error:
                self.notes.append(f"a download could not be kept ({error})")
                continue
            self._kept.update(group)
            for content in group.values():
                content.unlink(missing_ok=True)

    def keep(self, places: list[Path], started: float, status: int, report: dict[str, Any]) -> None:
        """Keeps all that was written in these places, or none of it."""

        def is_asked_for(path: Path) -> bool:
            return path not in self._kept and any(map(path.is_relative_to, places))

        files = {path: content for path, content in self._written.items() if is_asked_for(path)}
        unsaved = filter(is_asked_for, journal.notes("not saved"))
        flaws = [f"the script ended with status {status}"] if status else []
        flaws += (each["cause"] for each in report["unseen"] if each["kind"] == "thread")
        flaws += (f"{path} could not be saved, since its values are unknown" for path in unsaved)
        try:
            flaws += filter(None, (_flaw(*file, started, report) for file in files.items()))
            if not flaws:
                _put_all(files, _copy)
                self._kept.update(files)
        except OSError as error:
            flaws.append(str(error))
        if flaws and files:
            self.notes.append(f"nothing under --keep was kept: {flaws[0]}")
            self._reasons = dict.fromkeys(files, flaws[0])

    def _suggest_keeping(self, dropped: dict[Path, Path]) -> None:
        """A download cannot be told from a result, so the user is asked."""
        saves = journal.notes("saved")
        sizes: collections.Counter[Path] = collections.Counter()
        for path, content in dropped.items():
            if not (path in saves or path in self._reasons or os.path.lexists(path)):
                new = [each for each in path.parents if not each.exists()]
                sizes[new[-1] if new else path] += content.lstat().st_size
        for place, size in sizes.most_common(1):
            if size >= _LARGE:
                self.notes.append(
                    f"{_C.format_bytes(size)} in {place} were dropped. If that is a download, "
                    f"--keep {place} saves fetching it again"
                )

    def for_report(self) -> dict[str, Any]:
        files = {
            x: content
            for x, content in self._changes.items()
            if not content or not _is_folder(content)
        }
        dropped = {path: content for path, content in files.items() if path not in self._kept}
        self._suggest_keeping({path: content for path, content in dropped.items() if content})
        actions = journal.notes("saved") | self._reasons
        return {
            "skipped_writes": [
                {"path": str(path), "action": actions.get(path, "write") if content else "remove"}
                for path, content in dropped.items()
            ],
            "kept_writes": [str(path) for path in files if path in self._kept],
        }
