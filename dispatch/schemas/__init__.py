"""What an operator takes and gives, and fitting a call or a function to that."""
