"""Products and dense linear algebra, with their derivatives."""
