"""From an experiment as it is written, to its spec, to a plan for the machine. Nothing trains."""
