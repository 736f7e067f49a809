"""The names that twins and the compiler share. A function with no loops loads no more than this."""

# No program can have these: of the outermost loop's items, the place of the first that is to be
# run, and the most trips to make; and of how the loop ended, and what was returned.
ITEMS, FIRST, MOST, HOW, RESULT = "<items>", "<first>", "<most>", "<how>", "<result>"

# Whose arithmetic a value has: Python's, NumPy's or keyfuse's.
PYTHON, NUMPY, OURS = "python", "numpy", "ours"
PYTHON_TYPES = {bool: "b1", int: "i8", float: "f8", complex: "c16"}

# From this many elements a statement on tensors is left to the fusers, which use threads and join
# statements. With a gradient they gain less, so they get only larger ones.
LARGE = {False: 1 << 16, True: 1 << 18}

# Lists in lists are followed to this depth.
DEEPEST = 4

# Reasons that are no fault of a loop's text. Even with `strict`, they are for Python to deal with.
ELSEWHERE = "a tensor is on another device, or under a user's key"
ESCAPES = "a value that needs a gradient leaves keyfuse"
RAISES = "it seems sure to raise"
TOO_LARGE = "an integer has more than 64 bits"


class Refusal(Exception):
    """Why something stays Python. The text follows the word "because"."""

    line = 0
    # Whether the text says which function it comes from.
    is_placed = False
