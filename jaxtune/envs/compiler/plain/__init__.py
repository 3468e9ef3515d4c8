"""Library code in plain Python, which is interpreted in place of C that has no source."""
