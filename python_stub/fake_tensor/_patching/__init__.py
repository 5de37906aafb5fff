"""How a patch is applied. Each subject lists its own in a patches.py."""
