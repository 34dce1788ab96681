"""A parked process that exits is not brought back, unless it still needs its data."""

import pytest

from tests.support.waiting import until


@pytest.fixture
def broker(machine):
    return machine.broker()


@pytest.fixture
def claim(broker):
    return broker.claim(0.5)


@pytest.fixture
def program(machine, claim):
    started = claim.program()
    started.checksum = started.fill(0.35 * machine.total)
    return started


def exits(program):
    program.process.stdin.close()
    until(lambda: program.process.poll() is not None, "the program to exit")
    return program.process.returncode


def test_freeing_everything_at_exit_restores_nothing(machine, broker, program):
    program("""
        class Tidy:
            calls = [
                (ctypes.CDLL("libcuda.so.1")[name], ctypes.c_uint64(int(argument)))
                for name, argument in [
                    ("cuCtxSynchronize", 0),
                    ("cuMemFree_v2", data.address),
                    ("cuStreamDestroy_v2", check(cuda.cuStreamCreate(1))),
                    ("cuDevicePrimaryCtxRelease_v2", 0),
                ]
            ]
            def __del__(self, write=os.write):
                write(2, b"results: %r" % [call(argument) for call, argument in self.calls])
        tidy = Tidy()
    """)
    job = broker.train()
    job.working()
    restores = machine.fault("cuCheckpointProcessRestore", "delay 1")
    assert exits(program) == 0
    assert "results: [0, 0, 0, 0]" in program.stderr
    assert restores.hits == 0
    assert job.finishes_right()


def test_an_exit_handler_that_saves_its_data_finds_it_whole(claim, program):
    program("import atexit; atexit.register(lambda: os.write(2, data.checksum().encode()))")
    claim.park()
    assert exits(program) == 0
    assert program.stderr == str(program.checksum)
