"""Compiling for an NVIDIA GPU on a machine that has none, and counting what it would run."""
