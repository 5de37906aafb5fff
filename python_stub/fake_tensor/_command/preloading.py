"""Imports a script's installed packages once, in the process from which its trials are forked.

They are imported as the script would: on the virtual machine, under an overlay, in its order and
with its variables. Whatever else an import does would be lost, and raises `Unsuitable`.
"""

import argparse
import ast
import contextlib
import importlib.util
import os
import re
import sys
import threading
from collections import UserList
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.startup.sitecustomize import MACHINE, STARTUP
from . import journal, member, report
from .files.overlay import Overlay

_TEXT = r"'[^'\\]*'"
_SETS_VARIABLE = re.compile(rf"os\.environ(\[{_TEXT}\] = {_TEXT}|\.setdefault\({_TEXT}, {_TEXT}\))")
_OF_THE_RUN = (MACHINE, STARTUP, "PYTHONPATH")

has_begun = False
_files: dict[Path, bytes | None] = {}
"""What the imports wrote, with None for a folder."""

Import = tuple[str, int]
"""A module's name, and the `_surroundings` in which it was imported."""


class Unsuitable(Exception):
    """This process has changed in a way that trials must not inherit."""


class _Arguments(UserList[str]):
    """Stands for `sys.argv` during the imports, since each trial has other arguments."""

    was_read = False

    def __init__(self, words: list[str]) -> None:
        self._words = words

    @property
    def data(self) -> list[str]:  # type: ignore[override]
        if sys.argv is not self:  # a module has kept this object, and reads it in a trial
            return sys.argv
        self.was_read = True
        return self._words

    def __getitem__(self, index: Any) -> Any:
        return self._words[0] if index == 0 else self.data[index]

    def __contains__(self, word: object) -> bool:
        return word in (self.data if any(map(str.isdigit, str(word))) else self._words)


def _surroundings() -> int:
    variables = (item for item in os.environ.items() if item[0] not in _OF_THE_RUN)
    return hash((frozenset(variables), *map(str, sys.path)))


def _is_installed(name: str) -> bool:
    """In the standard library or in site-packages, as opposed to the user's own code."""
    top = name.partition(".")[0]
    with contextlib.suppress(ImportError, ValueError):
        origin = getattr(importlib.util.find_spec(top), "origin", None) or ""
        folders = (os.path.dirname(os.__file__) + "/", "/site-packages/", "/dist-packages/")
        return origin in ("built-in", "frozen") or any(each in origin for each in folders)
    return False


def _opening_of(script: str) -> Iterator[ast.stmt]:
    """Its first statements, as long as they import such packages or set variables to constants."""
    for statement in ast.parse(Path(script).read_bytes()).body:
        match statement:
            case ast.Expr(ast.Constant()):
                continue
            case ast.Import(names) if all(_is_installed(each.name) for each in names):
                yield statement
            case ast.ImportFrom(str(name), _, 0) if _is_installed(name):
                yield statement
            case _ if _SETS_VARIABLE.fullmatch(ast.unparse(statement)):
                yield statement
            case _:
                return


@contextlib.contextmanager
def _as_in_a_run(options: argparse.Namespace, program: list[str]) -> Iterator[None]:
    with member.new_run(options) as (work, _):
        overlay = Overlay(work / "overlay", [Path.cwd()], [Path("/tmp")])
        overlay.can_be_left = True
        arguments = vars(sys)["argv"] = _Arguments(program[options.is_module :])
        sys.path[0] = os.getcwd() if options.is_module else str(Path(program[0]).resolve().parent)
        try:
            overlay.enter(program)
            member.set_variables(options)
            write_files()
            member.change_process()
            with member.new_mode(options) as mode:
                yield
            overlay.leave()
        except (Exception, SystemExit) as error:
            raise Unsuitable from error
        sys.argv = program[options.is_module :]
        has_told = os.listdir(journal.folder) != ["options"]
        has_threads = threading.active_count() > 1
        if arguments.was_read or has_told or has_threads or report.used_devices(mode):
            raise Unsuitable
        for path, content in overlay.changes():
            if content is None or content.is_symlink():
                raise Unsuitable
            _files[path] = None if content.is_dir() else content.read_bytes()


def import_opening(options: argparse.Namespace, program: list[str]) -> None:
    global has_begun
    has_begun = True
    with _as_in_a_run(options, program):
        if not options.is_module:
            opening = ast.Module(list(_opening_of(program[0])), [])
            exec(compile(opening, program[0], "exec"), {"__name__": "__main__"})


def import_more(options: argparse.Namespace, program: list[str], imports: list[Import]) -> bool:
    """Takes those that a trial made. Gives whether any was new."""
    before = len(sys.modules)
    with _as_in_a_run(options, program):
        for name, surroundings in imports:
            if name not in sys.modules and _is_installed(name):
                if surroundings != _surroundings():
                    break
                importlib.import_module(name)
    return len(sys.modules) > before


def write_files() -> None:
    """Under a new protection, which lacks them."""
    for path, content in _files.items():
        path.mkdir(exist_ok=True) if content is None else path.write_bytes(content)


class ImportLog(list[Import]):
    """For the front of `sys.meta_path`, where it finds nothing."""

    def find_spec(self, name: str, *_where: object) -> None:
        self.append((name, _surroundings()))

    def post(self) -> None:
        journal.append("imports", [each for each in self if each[0] in sys.modules])
