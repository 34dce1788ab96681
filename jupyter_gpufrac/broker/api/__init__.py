"""The broker's HTTP interface. A handler decides nothing: it reads a request, and makes one call.

`routes` lists every route. `base` identifies the caller, `checking` checks a body against its type,
and `views` turns records into answers. `server` limits connections. The rest are the handlers.
"""
