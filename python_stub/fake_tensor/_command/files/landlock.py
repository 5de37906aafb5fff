"""Makes real files read-only for this process and its children. Landlock needs no privilege."""

import os
import stat
import struct
from pathlib import Path

from .kernel import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000


def version() -> int:
    """Raises `OSError` where the kernel has no Landlock."""
    return call("syscall", _CREATE_RULESET, None, 0, 1, about="Landlock")


def allow_changes_only_in(*folders: Path) -> None:
    """Devices, /proc and the files behind standard output and error can still be written to."""
    to_write = _WRITE | _TRUNCATE * (version() >= 3)
    every_change = to_write | _REMOVE_AND_MAKE | _MOVE * (version() >= 2)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", every_change), 8, 0)
    outputs = [x for x in ("/dev/stdout", "/dev/stderr") if os.path.isfile(x)]
    for path in (*folders, *map(Path, ("/dev", "/proc", *outputs))):
        descriptor = os.open(path, os.O_PATH)
        is_ours = path in folders and stat.S_ISDIR(os.fstat(descriptor).st_mode)
        rule = struct.pack("=Qi", every_change if is_ours else to_write, descriptor)
        try:
            call("syscall", _ADD_RULE, ruleset, 1, rule, 0, about="Landlock")
        except OSError:
            if is_ours:  # the kernel takes no rule for a file in memory, and needs none
                raise
        os.close(descriptor)
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0, about="Landlock")
    os.close(ruleset)
