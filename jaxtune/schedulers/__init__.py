"""Schedulers: pure functions from scores to who copies whom, with what values."""
