"""The operators that views, writes, reductions and joins are made of, with their rules."""
