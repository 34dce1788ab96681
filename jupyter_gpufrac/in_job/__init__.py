"""The programs that run inside a job: a `notebook`, a `cell`, or an executor's `call`.

They run in the user's own Python, which may be as old as 3.8. Queued jobs name them in their
commands, so each `main` must go on taking the arguments that it takes now.
"""
