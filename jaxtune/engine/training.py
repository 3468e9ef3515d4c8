"""Moved to `compiled.training`."""
