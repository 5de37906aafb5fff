"""Checks the estimates of time against published measurements, and fits their constants."""
