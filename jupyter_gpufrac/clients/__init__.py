"""What all programs that talk to the broker share.

`http` calls the broker, and `remote` reaches it through a hub. `wire` and `wire_requests` declare
the JSON that is exchanged. `states` has the words for states and waits, `wording` describes claims
and jobs, and `overview` gathers what an administrator sees. `options` has the command-line options
of a share, and `notebooks` turns a notebook into a job.

A kernel of release 1 may already have a module named `client` loaded when it imports these after
an upgrade. That is why this package has another name.
"""
