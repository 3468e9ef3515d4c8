"""The interpreter of Python source."""
