"""What a job needs and this machine lacks: its weights, and packages that take CUDA to build."""

import argparse


def stand_in(options: argparse.Namespace) -> None:
    """Called in each process as it joins the virtual machine."""
