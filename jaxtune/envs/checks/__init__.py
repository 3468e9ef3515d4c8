"""Playing an environment at random, to find what would make its scores wrong."""
