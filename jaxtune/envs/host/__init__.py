"""Gymnasium environments, stepped in worker processes. Nothing here imports JAX."""
