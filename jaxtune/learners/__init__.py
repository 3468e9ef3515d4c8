"""Learners: pure functions of one member."""
