"""Training and evaluating in JAX environments, which are compiled into the program."""
