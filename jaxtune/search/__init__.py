"""Which configs to try."""
