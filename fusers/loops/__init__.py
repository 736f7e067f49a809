"""Compiles the Python loops of a function, and their gradients.

A function runs as its *twin* (twins.py), in which each loop is a *site* (sites.py). Between trips
the loop may take a *turn* (turns.py): compiled code gets its variables, and runs until the loop
ends or until something comes up that only Python can do. The twin goes on from that statement.

The code for one loop and one set of input types is a *nest* (nests.py). front/ lowers the syntax
tree to a typed program, and back/ differentiates that and writes it as C.
"""
