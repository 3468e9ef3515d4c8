"""The strategy for GPUs and other accelerators."""
