"""A run that has been stored: its Result, its policies, evaluating and comparing."""
