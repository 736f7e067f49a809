"""Benchmarks. Run them as modules from the repository's root; docs/performance.md has the results."""
