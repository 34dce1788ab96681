"""The `gpufrac` command.

`commands` declares every command and its options, and `main` runs one. The other modules carry the
commands out, by subject. They only read options, call the broker and print.
"""
