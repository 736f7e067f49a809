"""`detect_nan` and `default_device`."""
