"""Sending a run folder to Weights & Biases or MLflow, from a process beside the run."""
