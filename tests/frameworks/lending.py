from contextlib import contextmanager


@contextmanager
def lent(broker, program):
    """Inside, the program starts off parked, and a job has its memory. The job must end well too."""
    job = broker.train(0.9)
    job.working()
    assert program.pid not in broker.machine.on_card()
    yield
    assert job.finishes_right()
