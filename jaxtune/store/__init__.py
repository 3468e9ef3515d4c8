"""The run folder: writing it, and reading it back as a Result."""
