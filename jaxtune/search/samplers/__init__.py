"""The built-in samplers, an algorithm a file."""
