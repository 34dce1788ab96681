"""`gpufrac init`, which writes the files that set up a machine.

`sizing` chooses the settings, `files` fills them into the templates, and `command` talks to the
administrator.
"""
