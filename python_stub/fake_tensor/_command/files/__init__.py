"""Keeps a run from changing real files, and decides what becomes of those that it wrote."""
