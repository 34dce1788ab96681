"""Failures that are explained to a person, in one line that names the cause and the remedy."""


class GPUFracError(Exception):
    """Any failure. Its message gives the cause and the remedy."""

    exit_code = 1
    http_status = 500


class BadInput(GPUFracError):
    exit_code = 2
    http_status = 400


class Forbidden(GPUFracError):
    http_status = 403


class NotFound(GPUFracError):
    http_status = 404


class Unavailable(GPUFracError):
    """The request is sound, but cannot be met now."""

    http_status = 409


class TooMuch(Unavailable):
    http_status = 429


class BrokerAway(Unavailable):
    pass
