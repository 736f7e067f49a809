"""The tensor class, and the path of each call from the user to an operator."""
