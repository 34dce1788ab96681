"""The broker's side of the gate, the library in each process that enforces its share.

`link` is the protocol, and `views` tells each gate about its claim. The `time_slicer` says which
process may launch work. `files` installs the library, and names it in a process's environment.
"""
