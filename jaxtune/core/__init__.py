"""What every package shares: errors, parsing, text, hyperparameters and array helpers."""

VERSION = "0.3.0"
