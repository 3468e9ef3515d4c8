"""Training and evaluating many members at once. `blueprint` is the way in."""
