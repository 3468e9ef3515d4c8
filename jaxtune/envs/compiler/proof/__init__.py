"""Playing a compiled environment beside its original, to show that they are the same task."""
