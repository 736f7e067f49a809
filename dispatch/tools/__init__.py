"""Graphs, observers and small helpers, none of which is on the route of a plain call."""
