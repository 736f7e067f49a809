"""The methods and attributes of tensors and of scalar results."""
