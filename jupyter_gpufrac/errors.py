"""Failures that are explained to a person, in one line that names the cause and the remedy."""


class GPUFracError(Exception):
    """Any failure. Its message gives the cause and the remedy."""

    exit_code = 1
    http_status = 500


class BadInput(GPUFracError):
    """The request itself is wrong."""

    exit_code = 2
    http_status = 400


class Forbidden(GPUFracError):
    """The caller may not do this."""

    http_status = 403


class NotFound(GPUFracError):
    """There is no such thing, or it is not the caller's."""

    http_status = 404


class Unavailable(GPUFracError):
    """The request is sound, but cannot be met now."""

    http_status = 409


class TooMuch(Unavailable):
    """The caller has reached a limit."""

    http_status = 429


class BrokerAway(Unavailable):
    """No broker answers."""


class StillRunning(GPUFracError, TimeoutError):
    """A wait has reached its timeout."""

    exit_code = 124
