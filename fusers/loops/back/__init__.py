"""The program that a loop nest becomes, the passes over it, and its C."""
