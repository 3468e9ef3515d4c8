"""Running a spec: the loop, its state, its sizes, checkpoints, validation and tables."""
