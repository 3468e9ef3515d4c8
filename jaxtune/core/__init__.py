"""What every package shares: errors, parsing, text, hyperparameters and array helpers."""
