"""Arrays and dependencies, in any order of ends."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpufrac.policy.jobs.holds import Holds
from jupyter_gpufrac.policy.jobs.life_cycle import enough_for
from jupyter_gpufrac.policy.model.share import parse_amount

ARRAYS = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3), st.sets(st.integers(0, 5))))


@settings(max_examples=60)
@given(ARRAYS, st.randoms(use_true_random=False))
def test_every_job_goes_once_in_its_order_and_within_its_arrays_limit(arrays, chance):
    holds, unfinished, running = Holds(), {}, []
    after = [[str(each) for each in named if each < n] for n, (_, _, named) in enumerate(arrays)]
    for n, (count, at_once, _) in enumerate(arrays):
        unfinished[str(n)] = {f"{n}_{index}" for index in range(count)}
        for job in sorted(unfinished[str(n)]):
            holds.add(job, str(n), after[n], at_once, runs=False)
        running += holds.release(str(n))
    while running:
        job = running.pop(chance.randrange(len(running)))
        group = job.partition("_")[0]
        beside = sum(other.startswith(f"{group}_") for other in running)
        assert beside < (arrays[int(group)][1] or 5)
        assert not any(unfinished[earlier] for earlier in after[int(group)])
        unfinished[group].remove(job)
        for each in sorted({group, *holds.end(job, group)}):
            running += holds.release(each)
    assert (holds.count, any(unfinished.values())) == (0, False)


@given(st.integers(2**22, 2**38))
def test_what_is_called_enough_is_a_little_above_the_peak(peak):
    assert 1.04 * peak < parse_amount(enough_for(peak)).size < 1.16 * peak + 2**21
