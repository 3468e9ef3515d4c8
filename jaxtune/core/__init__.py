"""What every package shares: errors, parsing, text, hyperparameters and array helpers."""

VERSION = "0.2.0"
