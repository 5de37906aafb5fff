"""Compares the answers of fake cuda with those of an oracle."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.cuda.known import KNOWN

# The peaks of whole steps may be this far off. Everything else must be equal.
TOLERANCE = {"allocated": 0.005, "reserved": 0.005}
# cuDNN keeps an RNN's weights in one block, so the allocator leaves other remainders.
TOLERANCE["peak of an RNN"] = 0.05


def _agree(aspect, truth, ours):
    if aspect in TOLERANCE and None not in (truth, ours):
        return abs(ours - truth) <= TOLERANCE[aspect] * truth
    return truth == ours


def _contrast(truth, ours):
    are_counts = type(truth) is type(ours) is int
    return f"CUDA {truth}; we {ours}" + (f", off by {abs(ours - truth)}" if are_counts else "")


def differences(truths, answers):
    """{aspect: text}. What PyTorch does under a dispatch mode counts as right too."""
    if not answers:
        return {"crash": "the process died"}
    ours = answers[0]
    alike = [truth for truth in truths if bool(truth["refusal"]) == bool(ours["refusal"])]
    if not alike:
        told = [each.get("_error", "accepts").partition("\n")[0] for each in (truths[0], ours)]
        return {"refusal": "CUDA {}; we {}".format(*told)}
    return {
        aspect: _contrast(alike[0].get(aspect), ours.get(aspect))
        for aspect in alike[0] | ours
        if not aspect.startswith(("_", "refusal"))
        and not any(_agree(aspect, truth.get(aspect), ours.get(aspect)) for truth in alike)
    }


def _hangs_on_values(truths, answers):
    """A made-up size proves nothing. Nor does an oracle's refusal of the values that it read."""
    made_up = answers[0].get("_assumed") if answers else ""
    return made_up == "size" or (made_up == "value" and truths[0]["refusal"])


@dataclass
class Verdict:
    compared: set = field(default_factory=set)
    questions: int = 0
    # For each entry, its (label, aspect, text).
    wrong: dict = field(default_factory=lambda: defaultdict(list))
    # For each reason in known.py, the entries that differ for it.
    known: dict = field(default_factory=lambda: defaultdict(set))

    @property
    def equal(self):
        return self.compared.difference(self.wrong, *self.known.values())


def _reason(suite, entry, text):
    for known in KNOWN:
        if re.fullmatch(known.suites, suite) and re.fullmatch(known.entries, entry):
            if re.search(known.detail, text):
                return known.reason
    return None


def judge(suite, oracle, ours):
    """Both are {entry: {label: answers}}. Only the entries in `ours` count."""
    verdict = Verdict()
    for entry in ours.keys() & oracle.keys():
        for label, truths in oracle[entry].items():
            answers = ours[entry].get(label)
            if not truths or answers is None or _hangs_on_values(truths, answers):
                continue
            verdict.compared.add(entry)
            verdict.questions += 1
            for aspect, text in differences(truths, answers).items():
                if reason := _reason(suite, entry, f"{aspect}: {text} in {label}"):
                    verdict.known[reason].add(entry)
                else:
                    verdict.wrong[entry].append((label, aspect, text))
    return verdict


def differing_calls(truths, answers):
    """Lines for each ATen call that allocates, frees or waits otherwise than in the oracle."""
    true_calls, ours = (side[-1].get("_calls", {}) if side else {} for side in (truths, answers))
    return [
        f"    {call[:200]}\n      CUDA {steps[:400]}\n      we   {ours.get(call, 'never')[:400]}"
        for call, steps in true_calls.items()
        if ours.get(call, "") != steps
    ]


def report(title, verdict, show=1, explain=lambda entry, label: []):
    for entry, found in sorted(verdict.wrong.items()):
        for label, aspect, text in found[:show]:
            print(
                f"{entry} {label[:200]}\n  {aspect}: {text[:400]}", *explain(entry, label), sep="\n"
            )
    for reason, entries in verdict.known.items():
        print(f"Known: {', '.join(sorted(entries))}. {reason}")
    print(
        f"{title}: {len(verdict.equal)} of {len(verdict.compared)} entries are equal, over "
        f"{verdict.questions} cases; {len(verdict.wrong)} differ for no known reason",
        flush=True,
    )
