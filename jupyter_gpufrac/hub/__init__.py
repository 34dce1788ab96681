"""Reads a hub's configuration, for the spawner and for `gpufrac doctor`."""
