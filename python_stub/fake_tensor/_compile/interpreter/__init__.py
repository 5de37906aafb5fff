"""Runs Triton kernels on host memory. Its modules import Triton, so they are imported on demand.

Triton's front end walks a kernel's source and hands each operation to Triton's interpreter, which
computes it with NumPy. Both are subclassed and not patched, so other threads see no change.

A batch of programs runs in lockstep: the first axis of every array is the program, and has size 1
where all programs hold the same value. Where they take different paths, the batch's writes are
undone and it starts again in smaller groups.
"""
