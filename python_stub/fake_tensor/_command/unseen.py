"""The one list of ways in which a run may differ from the real job. The verdict comes from it.

Any process of the run may add to it, through the journal.
"""

import os
from typing import Any, Literal

from . import journal

Entry = dict[str, Any]
Report = dict[str, Any]
Verdict = Literal["unknown", "tight", "fits"]

owner: int | None = None
"""The process on the virtual machine that this one is, or was forked from."""
_added: set[tuple[str, str]] = set()
_MOST_OF_A_KIND = 20


def entry(kind: str, verdict: Verdict, cause: str, way_out: str = "") -> Entry:
    """`verdict` is the best one that a run with this entry can get."""
    return {"kind": kind, "verdict": verdict, "cause": cause, "way_out": way_out}


def add(kind: str, verdict: Verdict, cause: str, way_out: str = "") -> None:
    is_full = sum(each == kind for each, _ in _added) >= _MOST_OF_A_KIND
    if not is_full and (kind, cause) not in _added and os.path.isdir(journal.folder):
        _added.add((kind, cause))
        journal.append("unseen", [owner, entry(kind, verdict, cause, way_out)])


def added_by(process: int | None) -> list[Entry]:
    """With None, the entries that concern the whole job."""
    entries = [each for by, each in journal.read("unseen") if by == process]
    return [each for index, each in enumerate(entries) if each not in entries[:index]]
