"""The `gpufrac` command."""
