"""Keeping hold of child processes, so that none is left behind."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

from ..errors import BadInput

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_SI_KERNEL = 0x80
# Between SIGTERM and SIGKILL. A restartable job gets long enough to save its state.
GRACE, RESTART_GRACE = 10.0, 30.0


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Keep descendants whose parents die as our own, so that `end_descendants` finds them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    """Have this process told to end when its parent does."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def forgo_privileges() -> None:
    """Stop this process and its children from gaining privileges, as through sudo."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _signal_descendants(number: int) -> bool:
    found = False
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                found = True
    return found


def end_descendants(grace: float) -> None:
    """End every process below this one.

    SIGTERM, then SIGKILL for whatever is left after `grace` seconds. None is reaped.
    """
    deadline = time.monotonic() + grace
    if _signal_descendants(signal.SIGTERM):
        _signal_descendants(signal.SIGCONT)  # or a suspended one could not act on it
    while _signal_descendants(signal.SIGKILL if time.monotonic() > deadline else 0):
        time.sleep(0.02)


def exit_code_of(returncode: int) -> int:
    """Return an exit code as a shell gives it: 128 plus the number of a fatal signal."""
    return returncode if returncode >= 0 else 128 - returncode


def _has_ended(child: "subprocess.Popen[bytes]") -> bool:
    """This also reaps the orphans that we have adopted."""
    while child.returncode is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child.pid:
            child.returncode = os.waitstatus_to_exitcode(ended[1])
    return child.returncode is not None


def run_in_foreground(
    command: Sequence[str],
    environment: Mapping[str, str],
    must_stop: Callable[[], bool] = lambda: False,
    grace: float = GRACE,
) -> int:
    """Run it to its end, passing signals on. Those stay blocked here afterwards.

    If `must_stop` says so when a SIGTERM comes, the command and all its descendants are ended.
    """
    signals = {*_PASSED_ON, *_FROM_THE_TERMINAL, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        child = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )
    except OSError as error:
        raise BadInput(f"Cannot run {command[0]!r}: {error.strerror}. Check the command.") from None
    while not _has_ended(child):
        caught = signal.sigwaitinfo(signals)
        # Ctrl-C has reached the child already, and a second one would cut its clean-up short.
        typed = caught.si_signo in _FROM_THE_TERMINAL and caught.si_code == _SI_KERNEL
        if caught.si_signo == signal.SIGTERM and must_stop():
            end_descendants(grace)
        elif caught.si_signo != signal.SIGCHLD and not typed:
            os.kill(child.pid, caught.si_signo)
    return exit_code_of(child.returncode)
