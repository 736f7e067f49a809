"""What lies beneath a tensor: dtypes, buffers, and who shares them."""
