"""Runs one job as its owner, and writes down how it ended. It outlives the broker.

    python -m jupyter_gpufrac.broker.shepherd EXIT_FILE < job.json > job.log

It keeps the broker's own user and environment: the job's folder and variables come into play only
in the child, once that has become the owner. SIGTERM stops the job.
"""

import json
import os
import pwd
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..children import adopt_orphans, end_descendants, exit_code_of


def _identity(uid: int, gid: int) -> dict[str, Any]:
    if uid == os.geteuid():
        return {}
    try:
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    except KeyError:
        groups = [gid]
    return {"user": uid, "group": gid, "extra_groups": groups}


def _start(job: dict[str, Any]) -> "subprocess.Popen[bytes]":
    def enter() -> None:  # Popen's own `cwd` would be entered as root
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        try:
            os.chdir(job["cwd"])
        except OSError as error:
            os.write(2, os.fsencode(f"gpufrac: cannot enter {job['cwd']}: {error.strerror}\n"))
            os._exit(126)

    return subprocess.Popen(
        job["command"],
        env=job["environment"],
        umask=job["umask"],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=enter,
        **_identity(job["uid"], job["gid"]),
    )


def _run(job: dict[str, Any]) -> int:
    try:
        child = _start(job)
    except OSError as error:
        print(f"gpufrac: cannot run {job['command'][0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    while signal.sigwait({signal.SIGCHLD, signal.SIGTERM}) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child.pid:
                child.returncode = os.waitstatus_to_exitcode(ended[1])
                end_descendants(job["grace"])
                return exit_code_of(child.returncode)
    end_descendants(job["grace"])
    return exit_code_of(child.wait())


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})
    adopt_orphans()
    # The job is sent only once the ledger names this process, so that it can never run twice.
    if text := sys.stdin.read():
        Path(sys.argv[1]).write_text(str(_run(json.loads(text))))


if __name__ == "__main__":
    main()
