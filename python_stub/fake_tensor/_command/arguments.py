"""The command's options, checked before the script runs."""

import argparse
import os
import re
from pathlib import Path

# How our reports and traces begin.
_OWN_FILE = re.compile(rb'\{"(version": \d+, "script|traceEvents)"|\s*$')


def _output(text: str) -> Path:
    path = Path(text).absolute()  # the script may change directory
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write to {text}")
    if path.is_file():
        with path.open("rb") as file:
            if not _OWN_FILE.match(file.read(64)):
                raise argparse.ArgumentTypeError(f"{text} exists, and is no report to replace")
    return path


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, but got {text!r}")
    return int(text)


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
    add("--gpu", default="A100-80GB", help="the GPU profile (default: %(default)s)")
    add("--devices", type=int, default=8, metavar="N", help="how many (default: %(default)s)")
    add("--enforce-memory", action="store_true", help="raise OutOfMemoryError on a full device")
    add("--max-steps", type=_count, metavar="N", help="end the run after so many optimizer steps")
    assume = "the answer to give where that line reads an unknown value"
    add("--assume", type=_assumption, action="append", metavar="FILE:LINE=VALUE", help=assume)
    add("--eager", action="store_true", help="skip torch.compile, which is quicker")
    add("--compile-kernels", action="store_true", help="check that Triton kernels build")
    add("--json", type=_output, metavar="FILE", help="write the whole report as JSON")
    add("--trace", type=_output, metavar="FILE", help="write a trace that Perfetto opens")
    add("-m", dest="is_module", action="store_true", help="the script is a module's name")
    # As one list, since argparse would drop a "--" between two.
    add("script", nargs=argparse.REMAINDER, help="a Python file, and the arguments for it")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    words = options.script[options.script[:1] == ["--"] :]
    if not words:
        parser.error("the following arguments are required: script")
    options.script, *options.arguments = words
    if not options.is_module and not os.path.isfile(options.script):
        parser.error(f"there is no file {options.script}")
    if options.script.endswith(".ipynb"):
        parser.error("a notebook is no script. Convert it with `jupyter nbconvert --to script`.")
    return options
