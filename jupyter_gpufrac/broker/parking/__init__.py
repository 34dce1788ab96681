"""Moves processes' GPU memory to host RAM, and back.

The `mover` takes each move through its steps, in the order of a `move_queue`. It calls the driver
only through a `parker`, which `cuda_checkpoint` implements. Before a park, `quieting` brings the
process to rest, and `measuring` finds its size. The `restore_guard` protects the memory for a
resume, and `awake` keeps a suspended process running meanwhile. `outcomes` records how each move
ended, and `move_times` how long it took.
"""
