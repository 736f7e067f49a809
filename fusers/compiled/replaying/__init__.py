"""A hit: a graph becomes a flat program, which runs on the inputs of each call."""
