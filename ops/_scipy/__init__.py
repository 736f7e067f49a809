"""What stands behind `ops.scipy`: the border with SciPy, and the forms that differentiate."""
