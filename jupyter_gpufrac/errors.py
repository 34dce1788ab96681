"""Failures that are explained to a person, in one line that names the cause and the remedy."""


class GPUFracError(Exception):
    """The base class of gpufrac's errors. The message gives the cause and what to do."""

    exit_code = 1
    http_status = 500


class BadInput(GPUFracError):
    """An argument or a setting is not valid."""

    exit_code = 2
    http_status = 400


class Forbidden(GPUFracError):
    """You do not have permission to do this."""

    http_status = 403


class NotFound(GPUFracError):
    """The job, share or booking does not exist, or is not yours."""

    http_status = 404


class Unavailable(GPUFracError):
    """The request is valid, but cannot be met now."""

    http_status = 409


class TooMuch(Unavailable):
    """You have reached a limit, such as the most jobs that you may queue."""

    http_status = 429


class BrokerAway(Unavailable):
    """The broker is not running, or does not answer."""


class StillRunning(GPUFracError, TimeoutError):
    """The timeout passed before the wait was over."""

    exit_code = 124
