"""Digests of the code and data that an object depends on, and of nothing else in its files."""
