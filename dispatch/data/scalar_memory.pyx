"""How scalars lie in memory, and the tables of their types, which scalar_types.pyx fills."""
