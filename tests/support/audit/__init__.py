"""Every function against NumPy's, in every parameter.

calls.txt has an ordinary call of each function, and values.txt the other values of each parameter.
`cases` varies one thing at a time in each call, and then several at random: a parameter, the form
of an array (`forms`), or the size. `judging` runs a case both ways, and differentiates it.

    python -m tests.support.audit [--mixed COUNT] [FUNCTION ...]
"""
