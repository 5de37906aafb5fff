"""Checkpoints and exported programs whose tensors are fake."""
