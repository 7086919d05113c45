"""Compiles the real training step for a TPU that is not there, and reads the result."""
