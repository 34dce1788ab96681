"""The adapter to Slurm, which admits and places; docs/how-to/slurm.md has the design.

shares  a share as generic resources and a comment, and back
hook    the Prolog, TaskProlog and Epilog
agent   publishes what can be lent, and releases what an Epilog missed
"""
