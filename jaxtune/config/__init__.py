"""The experiment: its schema, and reading and writing its file."""
