"""This folder is on the `PYTHONPATH` of the processes that a script starts."""
