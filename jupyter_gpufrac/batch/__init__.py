"""The submitter's side of batch jobs. It needs only the standard library, and Python 3.8.

`submission` sends a command to the broker, after `notebooks` has prepared it if it is a notebook.
`cells` and the `executor` make jobs of a kernel's code, whose variables travel in `pickles`.
`waiting` follows jobs until they end, and shows a `progress` bar.
"""
