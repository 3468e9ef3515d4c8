"""The trainers that run a plan on the engine: of a learner, and of a training function."""
