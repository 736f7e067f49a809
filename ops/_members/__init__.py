"""What the methods and attributes of tensors, and of scalar results, do."""
