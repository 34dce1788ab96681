"""Runs one job as its owner, and writes down how it ended. It outlives the broker.

    python -m jupyter_gpufrac.broker.jobs.runner EXIT_FILE < job.json > job.log

It keeps the broker's own user and environment: the job's folder and variables come into play only
in the child, once that has become the owner. SIGTERM stops the job.
"""

import json
import os
import pwd
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...common.children import adopt_orphans, end_descendants, exit_code_of, forgo_privileges

TAIL = 2**18
# Logs leave this much of the disk free for the ledger, or a quarter of a small disk.
LEFT_FREE = 2**28
SHUTDOWN_LAG = 0.1
# What the exit file holds until there is an exit code to write over it.
NOT_BEGUN, BEGUN = b"   ", b"?  "
STOPPED = b" stopped"  # after the exit code, if the job did not end by itself


def _identity(uid: int, gid: int) -> dict[str, Any]:
    if uid == os.geteuid():
        return {}
    try:
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    except KeyError:
        groups = [gid]
    return {"user": uid, "group": gid, "extra_groups": groups}


def _set_limits(limits: dict[str, list[int]]) -> None:
    for number, pair in limits.items():
        soft, hard = (resource.RLIM_INFINITY if limit < 0 else limit for limit in pair)
        with suppress(ValueError, OSError):  # above the broker's own
            resource.setrlimit(int(number), (soft, hard))


def _disk_for_logs() -> int:
    disk = os.fstatvfs(1)
    return disk.f_bavail * disk.f_frsize - min(LEFT_FREE, disk.f_blocks * disk.f_frsize // 4)


def _copy_output(source: int, most: int) -> None:
    """The first `most` bytes, then the last few. Neither that bound nor a full disk stops it."""
    room, tail, dropped = most - os.fstat(1).st_size, b"", 0

    def write(data: bytes) -> None:
        with suppress(OSError):
            while data:
                data = data[os.write(1, data) :]

    while piece := os.read(source, 2**16):
        if room > 0:
            room = min(room, _disk_for_logs())
        fits = piece[: max(0, room)]
        write(fits)
        if len(fits) < len(piece) and not dropped:
            write(b"\ngpufrac: the log is full; the end of the output follows when the job ends\n")
        room, dropped = room - len(fits), dropped + len(piece) - len(fits)
        tail = (tail + piece[len(fits) :])[-min(most, TAIL) :]
    write(tail if _disk_for_logs() > len(tail) else tail[-2048:])


def _start(job: dict[str, Any], output: int) -> "subprocess.Popen[bytes]":
    def enter() -> None:  # Popen's own `cwd` would be entered as root
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _set_limits(job.get("limits", {}))
        if job.get("confined"):
            forgo_privileges()
        try:
            os.chdir(job["cwd"])
        except OSError as error:
            os.write(2, os.fsencode(f"gpufrac: cannot enter {job['cwd']}: {error.strerror}\n"))
            os._exit(126)

    pipe = str(os.fstat(output).st_ino)  # for native/gate/job_log.c
    return subprocess.Popen(
        job["command"],
        env={"PYTHONUNBUFFERED": "1", **job["environment"], "GPUFRAC_LOG_PIPE": pipe},
        umask=job["umask"],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=enter,
        **_identity(job["uid"], job["gid"]),
    )


def _join(cgroups: Iterable[str]) -> None:
    for cgroup in cgroups:
        with open(f"{cgroup}/cgroup.procs", "w") as members:
            members.write("0")


def _start_in_cgroups(job: dict[str, Any], output: int) -> "subprocess.Popen[bytes]":
    """The child inherits them: once it is the owner, it could not enter them."""
    _join(for_job for for_job, _ in job["cgroups"])
    try:
        return _start(job, output)
    finally:
        with suppress(OSError):
            _join(for_us for _, for_us in job["cgroups"])


def _run(job: dict[str, Any], output: int, started: Callable[[], None]) -> tuple[int, bool]:
    """The exit code, and whether we were told to stop."""
    try:
        child = _start_in_cgroups(job, output)
    except OSError as error:
        print(f"gpufrac: cannot run {job['command'][0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126, False
    finally:
        os.close(output)
    started()  # not before: a fork beside a thread may not run Python
    while signal.sigwait({signal.SIGCHLD, signal.SIGTERM}) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child.pid:
                child.returncode = os.waitstatus_to_exitcode(ended[1])
                end_descendants(job["grace"])
                # A shutdown signals the job and us in no certain order.
                told = signal.sigtimedwait(
                    {signal.SIGTERM}, SHUTDOWN_LAG if child.returncode else 0
                )
                return exit_code_of(child.returncode), bool(told)
    end_descendants(job["grace"])
    return exit_code_of(child.wait()), True


def _record(word: bytes) -> None:
    with open(sys.argv[1], "r+b") as file:
        file.write(word)


def main() -> None:
    """Run the job that standard input describes, and record its exit code."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})
    adopt_orphans()
    # The job is sent only once the ledger names this process, so that it can never run twice.
    if text := sys.stdin.read():
        job, (source, output) = json.loads(text), os.pipe()
        with suppress(OSError):  # so that the job can open /dev/stdout
            os.fchown(output, job["uid"], job["gid"])
        copier = threading.Thread(target=_copy_output, args=(source, job["max_log"]), daemon=True)
        _record(BEGUN)
        exit_code, stopped = _run(job, output, copier.start)
        if copier.ident:
            copier.join(5)  # a process of someone else's may have been given the pipe
        _record(b"%d" % exit_code + (STOPPED if stopped else b""))


if __name__ == "__main__":
    main()
