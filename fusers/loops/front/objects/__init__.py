"""What a nest does with Python's own objects: lists, texts, comprehensions and calls out."""
