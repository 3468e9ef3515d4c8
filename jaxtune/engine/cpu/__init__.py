"""The strategy for CPUs."""
