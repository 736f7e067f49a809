"""Table entries: the stock ones, the wrappers of users' functions, and what makes a write whole."""
