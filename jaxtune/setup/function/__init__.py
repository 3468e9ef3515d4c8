"""``train``: a whole training function in place of an environment and a learner."""
