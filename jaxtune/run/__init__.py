"""Running a study: the loop, its state, checkpoints, validation and tables."""
