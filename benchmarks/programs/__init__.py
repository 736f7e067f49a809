"""Whole NumPy programs, in the styles that people write. None of them knows keyfuse."""
