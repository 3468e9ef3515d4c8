"""Running code on values that are not known yet: the heap, branches and loops."""
