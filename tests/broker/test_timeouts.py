import asyncio

import pytest

from jupyter_gpufrac.common.timeouts import until, wait_for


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


@pytest.mark.parametrize("turns", range(4))
def test_two_waiters_that_share_an_event_lose_no_wake_up(turns):
    async def race():
        changed, news = asyncio.Event(), []
        first = asyncio.create_task(until(lambda: news, changed, 600))
        for _ in range(turns):
            await asyncio.sleep(0)
        news.append("something")
        changed.set()
        await until(lambda: False, changed, 0)
        for _ in range(10):
            await asyncio.sleep(0)
        return first.done()

    assert asyncio.run(race())
