"""What `tests/on-gpu` runs: the runner, and the tests that measure what only a GPU can tell."""
