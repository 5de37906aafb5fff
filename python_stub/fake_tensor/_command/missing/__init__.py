"""What a job needs and this machine lacks: its weights, and packages that take CUDA to build."""

import argparse

from . import packages, weights
from .weights import hub


def stand_in(options: argparse.Namespace) -> None:
    """Called in each process as it joins the virtual machine."""
    weights.may_be_missing = options.no_weights
    hub.files_are_protected = not options.unprotected
    packages.install()
