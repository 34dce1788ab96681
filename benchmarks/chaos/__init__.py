"""Notebooks, careless borrowers, an admin and random faults, all at once. See `__main__`."""
