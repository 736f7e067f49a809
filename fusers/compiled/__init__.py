"""Compiled functions: `jit` traces a function once for each signature, and then replays a plan.

A call goes function -> signature -> replay -> program. A miss goes tracing -> tape and passes ->
schedule -> steps.
"""
