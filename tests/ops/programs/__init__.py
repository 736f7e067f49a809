"""Programs in idiomatic NumPy. Each public function makes its own input, and returns every array
that it computed or modified. The tests run each file as it is, and with `import ops as np`.
"""
