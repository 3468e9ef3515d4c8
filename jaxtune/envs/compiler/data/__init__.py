"""What Python and NumPy do with numbers, arrays and containers, on traced values."""
