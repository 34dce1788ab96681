"""What a machine has outside gpufrac: a desktop, a compute mode, and a sandbox."""

from .native import cc

# As GPUFRAC_SIM_PIDS: the host's numbers in a container, one number for all, and empty lists.
OTHER_PIDS = ("+100000", "1", "none")


class Desktop:
    def __init__(self, machine, size, index=0):
        self._program, self._index = machine.program(), index
        self._program("from jupyter_gpufrac.simulator import show_desktop")
        self.pid = self._program.pid
        self.hold(size)

    def hold(self, size):
        self._program(f"show_desktop({size}, {self._index})")

    def end(self):
        self._program.kill()


def set_compute_mode(machine, mode, index=0):
    """As `nvidia-smi -i INDEX -c MODE` does."""
    machine.observer(
        f"pynvml.nvmlDeviceSetComputeMode(card({index}), pynvml.NVML_COMPUTEMODE_{mode})"
    )


def misreport_peers(machine, *fields):
    """As some sandboxes do, give whoever asks about a socket's peer their own "pid" or "uid"."""
    library = machine.folder / "sandbox.so"
    source = """
        #include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
            int failed = (int)syscall(SYS_getsockopt, fd, level, name, value, size);
            struct ucred *peer = value;
            if (!failed && level == SOL_SOCKET && name == SO_PEERCRED) { CHANGES }
            return failed;
        }
    """
    changes = "".join(f"peer->{field} = get{field}();" for field in fields)
    cc("-", "-shared", "-fPIC", f"-DCHANGES={changes}", "-o", library, source=source)
    machine.environment["LD_PRELOAD"] = str(library)
