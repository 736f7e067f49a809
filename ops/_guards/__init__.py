"""`detect_nan` and `default_device`. Each loads on first use."""
