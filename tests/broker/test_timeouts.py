import asyncio

import pytest

from jupyter_gpufrac.timeouts import wait_for


@pytest.mark.parametrize("turns", range(3))
def test_a_cancellation_that_comes_as_the_wait_ends_is_not_swallowed(turns):
    async def race():
        event = asyncio.Event()
        waiter = asyncio.create_task(wait_for(event.wait(), 60))
        await asyncio.sleep(0)
        event.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        assert waiter.cancel()
        await asyncio.wait([waiter])
        return waiter.cancelled()

    assert asyncio.run(race())


def test_it_times_out():
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(wait_for(asyncio.Event().wait(), 0))
