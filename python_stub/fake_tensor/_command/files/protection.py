"""What the ways of protecting the real files have in common."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .system_calls import Access

Change = tuple[Path, Path | None]
"""A real path, and where its new content lies. That is None if it was removed."""


class Protection:
    """As it stands, it protects nothing, which is what --unprotected asks for."""

    prefix = ""
    """What the script sees in front of each real path."""
    is_supervised = False
    """Whether `before` is to hear of the script's system calls."""
    hears_of_looks = False
    """Whether those include `lstat` and `readlink`, which are many."""
    needs_supervision = False
    """Whether the real files are safe only then."""

    def build(self) -> None:
        """Runs in the command's own process. Raises `OSError` where the kernel refuses."""

    def enter(self, program: list[str]) -> list[str]:
        """Protects this process, and gives the program's words for it. May raise likewise."""
        return program

    def before(self, access: Access) -> None:
        """Runs in the protected process that supervises the script."""

    def changes(self) -> Iterator[Change]:
        return iter(())

    def refusals(self) -> list[str]:
        """What the script was kept from doing that it could have done for real."""
        return []

    def notes(self) -> list[str]:
        """Sentences for the report."""
        return []


def replace_by_copy(path: str, source: str, is_empty: bool, drafts: str | Path) -> None:
    """Puts a file of our own in the place of `path`, with the mode and the times of `source`."""
    descriptor, draft = tempfile.mkstemp(dir=drafts)
    os.close(descriptor)
    try:
        if not is_empty:
            shutil.copyfile(source, draft)
        status = os.stat(source)
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.chmod(draft, status.st_mode | 0o600 * os.access(source, os.R_OK | os.W_OK))
        os.replace(draft, path)
    except OSError:
        os.remove(draft)
        raise
