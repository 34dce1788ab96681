"""What happens on a machine outside gpufrac: a desktop draws, and an admin sets the compute mode."""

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
