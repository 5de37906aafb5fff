"""Triton and Inductor."""
