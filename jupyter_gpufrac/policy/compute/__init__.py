"""Divides a GPU's compute time.

`rates` is the rule for who gets how much. `time_slices` keeps that rule by letting one process
launch work at a time.
"""
