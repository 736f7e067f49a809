"""Compiled functions: `jit` traces a function once for each signature, and then replays a plan.

A hit goes serving -> signature -> trace -> replay -> program. A miss goes function -> miss ->
tracer -> spans and tape -> passes. The first hit also goes schedule -> rehearsal -> steps.
"""
