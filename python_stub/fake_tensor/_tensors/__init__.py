"""Tensors, storages and modules, and the ways back to real ones."""
