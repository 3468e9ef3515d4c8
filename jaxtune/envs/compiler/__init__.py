"""Compiles a Gymnasium environment from its own source, into a *twin* that is a JAX environment.

An interpreter runs `reset` and `step` on JAX's tracers. Each package uses only those above it:

    plain/      NumPy's random numbers, pandas and some built-ins, written out in plain Python
    symbolic/   traced values, the heap, branches and loops
    data/       numbers, arrays, lists, dicts and sets, and NumPy's functions on them
    python/     statements, expressions, attributes and calls
    proof/      plays a compiled environment beside its original
"""
