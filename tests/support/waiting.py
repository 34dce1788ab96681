import time

# This limit only ends a test that hangs. On a crowded machine, starting JupyterLab takes a minute.
PATIENCE = 180
LONGEST_PAUSE = 0.25


def _looks(longest_pause=LONGEST_PAUSE):
    """Ever further apart: on a busy machine, polling takes time from what it waits for."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < PATIENCE:
        time.sleep(min(0.02 + waited / 10, longest_pause))
        yield


def until(condition, what="", longest_pause=LONGEST_PAUSE):
    """Poll until the condition gives something true, and return that."""
    for _ in _looks(longest_pause):
        if result := condition():
            return result
    raise AssertionError(f"gave up waiting for {what or condition}")


def becomes(read, expected):
    for _ in _looks():
        if (value := read()) == expected:
            return
    raise AssertionError(f"still {value!r}, not {expected!r}")
