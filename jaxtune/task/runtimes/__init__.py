"""The ways to run an environment, a file each: compiled with the learner, or in Python workers."""
