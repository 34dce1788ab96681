"""Forty people on four GPUs for a working week: replayed, and live."""
