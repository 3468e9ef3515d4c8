"""The experiment: its schema, its search space, and reading and writing its file."""
