"""Who is best, and how sure that is. It is NumPy alone."""
