"""Pending work: how it is kept, when it runs, and the cache of its plans."""
