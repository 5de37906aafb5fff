"""The command's options, checked before the script runs."""

import argparse
import contextlib
import math
import os
import re
import shutil
import sys
from pathlib import Path

from .. import _C
from . import comparison, journal, launch, member, tables, visible_devices
from .ranks import MOST_RANKS
from .unseen import Report

# How our reports, traces and pages begin.
_OWN_FILE = re.compile(
    rb'\{"(version": ?\d+, ?"script|traceEvents|name": "[^"]*", "capability)"|\s*$|'
    + f"{_C.PAGE_START}|{tables.MARKDOWN_START}".encode()
)
_USUAL_GPU = "A100-80GB"
_MOST_COMBINATIONS = 1000


def _output(text: str) -> Path:
    path = Path(text).absolute()  # the script may change directory
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write to {text}")
    if path.is_file():
        with path.open("rb") as file:
            if not _OWN_FILE.match(file.read(256)):
                raise argparse.ArgumentTypeError(f"{text} exists, and is no report to replace")
    return path


def _profile(text: str) -> Path:
    if not text.endswith(".json"):
        raise argparse.ArgumentTypeError(f"a profile's name must end in .json, but is {text!r}")
    return _output(text)


def _items(text: str) -> list[str]:
    items = [each.strip() for each in text.split(",") if each.strip()]
    if not items:
        raise argparse.ArgumentTypeError(f"expected values between commas, but got {text!r}")
    return items


def _gpu(text: str) -> str:
    return os.path.abspath(text) if text.endswith(".json") else text


def _gpus(text: str) -> list[str]:
    return list(dict.fromkeys(map(_gpu, [text] if os.path.isfile(text) else _items(text))))


def _sweep(text: str) -> tuple[str, list[str]]:
    match = re.fullmatch(r"\s*([\w.-]+)\s*=(.*)", text, re.DOTALL)
    if match is None:
        raise argparse.ArgumentTypeError(
            f"expected NAME=VALUES, as in batch=8,16, but got {text!r}"
        )
    return match[1], list(dict.fromkeys(_items(match[2])))


def _amount(text: str, unit: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text.strip().strip(unit))) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, but got {text!r}")


def _prices(text: str) -> list[tuple[str, float]]:
    """Each with its GPU's name, which may be empty."""
    parts = (each.rpartition("=") for each in _items(text))
    return [(_gpu(gpu.strip()), _amount(price, "$€£")) for gpu, _, price in parts]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, but got {text!r}")
    return int(text)


def _ranks(text: str) -> list[int]:
    ranks: set[int] = set()
    for part in text.replace(" ", "").strip(",").split(","):
        match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"expected ranks such as 0,3 or 0-3, but got {text!r}")
        ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    if len(ranks) > MOST_RANKS:
        raise argparse.ArgumentTypeError(f"at most {MOST_RANKS} ranks can run")
    return sorted(ranks)


def _assumption(text: str) -> tuple[str, bool | int | float]:
    """Gives how the location ends, and the answer."""
    match = re.fullmatch(r"\s*(.+?):(\d+)\s*=\s*(\S+)\s*", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected FILE:LINE=VALUE, but got {text!r}")
    file, line, value = match.groups()
    place = f"{os.path.abspath(os.sep + file)}:{int(line)}"
    if value.lower() in ("true", "false"):
        return place, value.lower() == "true"
    try:
        return place, int(value) if value.lstrip("+-").isdecimal() else float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is no number, true or false") from None


def new_parser() -> argparse.ArgumentParser:
    about = "Runs an unmodified script on a virtual machine, and reports what it did there."
    parser = argparse.ArgumentParser(prog="fake-tensor", description=about, allow_abbrev=False)
    add = parser.add_argument
    gpus = f"the GPU profile, or several between commas (default: {_USUAL_GPU})"
    add("--gpu", dest="gpus", type=_gpus, metavar="NAME", help=gpus)
    sweep = "run with each of these for {NAME} in the arguments"
    add("--sweep", type=_sweep, action="append", default=[], metavar="NAME=1,2,4", help=sweep)
    price = "of a GPU-hour, or of each GPU as in H100=3,L4=0.8: gives the cost of a step"
    add("--price", dest="prices", type=_prices, action="extend", metavar="PRICE", help=price)
    against = "show what has changed since that report, and fail if the job needs more"
    add("--against", type=comparison.read_base, metavar="FILE", help=against)
    tolerance = "the growth that --against allows (default: 1%%)"
    add("--tolerance", type=lambda text: _amount(text, "%"), metavar="PERCENT", help=tolerance)
    add("--markdown", type=_output, metavar="FILE", help="write the changes for a pull request")
    add("--network", metavar="400Gb/s", help="the rate between nodes, for each GPU")
    calibrate = "on a real GPU: write a profile for --gpu (default: %(const)s)"
    add("--calibrate", type=_profile, nargs="?", const="gpu.json", metavar="FILE", help=calibrate)
    add("--devices", type=int, metavar="N", help="how many a node has (default: 8)")
    add("--nproc-per-node", "--nproc_per_node", type=_count, metavar="N", help="as for torchrun")
    add("--nnodes", type=_count, default=1, metavar="N", help="as for torchrun")
    add("--ranks", type=_ranks, metavar="0,3", help="those to run (default: all of up to 8)")
    add("--largest-fit", action="store_true", help="find the largest value for {} in the arguments")
    keep = "keep what the script writes there, if it ends well"
    add(
        "--keep",
        type=lambda text: journal.real_path(os.path.expanduser(text)).resolve(),
        action="append",
        default=[],
        metavar="PATH",
        help=keep,
    )
    add("--unprotected", action="store_true", help="let the script change your real files")
    add("--enforce-memory", action="store_true", help="raise OutOfMemoryError on a full device")
    add("--max-steps", type=_count, metavar="N", help="end the run after so many optimizer steps")
    assume = "the answer to give where that line reads an unknown value"
    add(
        "--assume",
        type=_assumption,
        action="append",
        default=[],
        metavar="FILE:LINE=VALUE",
        help=assume,
    )
    add("--no-weights", action="store_true", help="load missing checkpoints as placeholders")
    add("--eager", action="store_true", help="skip torch.compile, which is quicker")
    add("--compile-kernels", action="store_true", help="check that Triton kernels build")
    add("--json", type=_output, metavar="FILE", help="write the whole report as JSON")
    add("--trace", type=_output, metavar="FILE", help="write a trace that Perfetto opens")
    add("--html", type=_output, metavar="FILE", help="write a page with memory over time")
    add("-m", dest="is_module", action="store_true", help="the script is a module's name")
    # As one list, since argparse would drop a "--" between two.
    add("script", nargs=argparse.REMAINDER, help="a Python file or any command, and its arguments")
    return parser


def _default_gpu(base: Report | None) -> str:
    if base is not None:
        with contextlib.suppress(ValueError):  # it was given as a size or as a file
            return _C.Gpu(base["gpu"]["name"]).name
    return _USUAL_GPU


def _price_of_each(given: list[tuple[str, float]], gpus: list[str]) -> dict[str, float]:
    names, prices = zip(*given, strict=True)
    if not any(names) and len(prices) in (1, len(gpus)):
        return dict(zip(gpus, prices * len(gpus), strict=False))
    named = {name.lower(): price for name, price in given}
    if missing := [gpu for gpu in gpus if gpu.lower() not in named]:
        raise ValueError(f"--price has none for {missing[0]}. Give it as {missing[0]}=2.50.")
    return {gpu: named[gpu.lower()] for gpu in gpus}


def _settle_configurations(options: argparse.Namespace) -> None:
    """Checks the options that say what to run, and what to compare it with."""
    options.gpus = options.gpus or [_default_gpu(options.against)]
    for gpu in options.gpus:
        options.gpu = gpu
        member.new_mode(options)
    options.prices = options.prices and _price_of_each(options.prices, options.gpus)
    names, options.sweep = [name for name, _ in options.sweep], dict(options.sweep)
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"--sweep names {name} twice. Put all its values between commas.")
        if not any(f"{{{name}}}" in word for word in options.arguments):
            raise ValueError(f"--sweep {name} needs {{{name}}} among the script's arguments")
    count = math.prod(map(len, [options.gpus, *options.sweep.values()]))
    if count > _MOST_COMBINATIONS:
        raise ValueError(f"a sweep has at most {_MOST_COMBINATIONS} combinations, not {count}")
    options.is_sweep = bool(options.sweep) or count > 1
    for name in ("keep", "trace", "against"):
        if options.is_sweep and getattr(options, name):
            raise ValueError(f"--{name} is for a single run, and this is a sweep")
    for name in ("tolerance", "markdown"):
        if getattr(options, name) is not None and not options.against:
            raise ValueError(f"--{name} needs --against")
    options.tolerance = 1.0 if options.tolerance is None else options.tolerance


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args(
        namespace=argparse.Namespace(assumes_worst=False, logs_imports=False)
    )
    words = options.script[options.script[:1] == ["--"] :]
    if options.calibrate:
        if words:
            parser.error("--calibrate measures a real GPU, and runs no script")
        return options
    if not words:
        parser.error("the following arguments are required: script")
    options.script, *options.arguments = words
    options.is_python = options.is_module or launch.is_python(options.script)
    # `python` and `torchrun` are found beside this command, in an environment that is not active.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if not options.is_python and shutil.which(options.script) is None:
        if os.path.isfile(options.script):
            parser.error(f"{options.script} is not executable. Put its shell in front of it.")
        parser.error(f"there is no file {options.script}, and no such command")
    if options.script.endswith(".ipynb"):
        parser.error("a notebook is no script. Convert it with `jupyter nbconvert --to script`.")
    if options.largest_fit and not any("{}" in word for word in options.arguments):
        parser.error("--largest-fit needs {} among the script's arguments, as in --batch-size {}")
    if options.devices is None:
        # The variable may name any GPUs of a usual node.
        has_list = visible_devices.count(os.environ.get(visible_devices.NAME, ""), 8) > 0
        options.devices = max(options.nproc_per_node or 8, 8 * has_list)
    if options.nnodes > 1 and options.is_python:
        options.nproc_per_node = options.nproc_per_node or 1
    size = (options.nproc_per_node or 0) * options.nnodes
    visible = visible_devices.at_start(options.devices)
    if size and options.nproc_per_node > visible > 0:
        limit = "of a node" if visible == options.devices else f"in {visible_devices.NAME}"
        parser.error(f"--nproc-per-node is more than the {visible} devices {limit}")
    if size and options.ranks and options.ranks[-1] >= size:
        parser.error(f"--ranks: a job of {size} has no rank {options.ranks[-1]}")
    try:
        _settle_configurations(options)
    except ValueError as error:
        parser.error(str(error))
    return options
