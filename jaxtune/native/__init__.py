"""Kernels for a CPU, written in C++, built on the user's machine and called through `jax.ffi`."""
