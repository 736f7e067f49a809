"""The second tier: generating Cython for a hot loop, building it, and loading it."""
