"""Benchmarks. Run them as modules from the repository's root. Results: docs/performance.md."""
