"""The trainer that runs a plan on the engine."""
