"""The experience of off-policy learners."""
