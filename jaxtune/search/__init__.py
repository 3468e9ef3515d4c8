"""Samplers choose the configs to try. Schedulers stop, copy and mutate them in training."""
