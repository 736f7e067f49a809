"""The border with NumPy and other libraries."""
