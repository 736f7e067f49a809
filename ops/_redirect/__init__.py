"""Gives unedited code keyfuse's `numpy`, `scipy` and `math`, and leaves all other code alone.

`finder` chooses the modules, `rewriting` edits their syntax trees, and the edits call `runtime`.
`program` and `notebook` are the ways in, beside `finder.redirect`.
"""
