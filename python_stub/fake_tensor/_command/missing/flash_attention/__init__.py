"""The stand-in for the package `flash_attn`."""
