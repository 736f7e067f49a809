"""From the syntax tree of a loop nest, and the types that it meets, to a program."""
