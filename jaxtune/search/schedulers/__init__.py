"""The built-in schedulers, an algorithm a file."""
