"""SciPy in plain Python, for the interpreter to read in place of the real code."""
