"""`python -m fake_tensor`."""

from ._command.main import run_and_exit

run_and_exit()
