"""Each module is one benchmark: `python -m benchmarks.NAME`.

docs/explanation/benchmarks.md has the figures.
"""
