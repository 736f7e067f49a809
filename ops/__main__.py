"""`python -m ops program.py` runs a NumPy program on keyfuse, with no edit."""

import sys

from ops._redirect.program import main

if __name__ == "__main__":
    main(sys.argv[1:])
