"""Training and evaluating in Python environments, which worker processes step."""
