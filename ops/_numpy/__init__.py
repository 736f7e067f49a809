"""NumPy's functions that are written in other operators, and so need no rules."""
