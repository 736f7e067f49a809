"""The rules that an operator declares, and what follows from each kind."""
