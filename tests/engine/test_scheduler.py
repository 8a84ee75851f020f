from collections import Counter, defaultdict
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from driving import job
from fewstep.engine.executor import buckets_up_to
from fewstep.engine.scheduler import PATIENCE, Scheduler
from properties import seeded
from tiny import SPECS


def work(model="a", steps=1, n=1, guidance=1.0):
    return job(model, SPECS["fm"], steps, n, guidance=guidance)


jobs = st.builds(
    work, st.sampled_from("ab"), st.integers(1, 6), st.integers(1, 20), st.sampled_from([1.0, 2.0])
)


def opened(**max_batch):
    scheduler = Scheduler()
    for lane, rows in max_batch.items():
        scheduler.open(lane, rows)
    return scheduler


@seeded
@given(st.lists(st.one_of(jobs, st.just("pass"), st.integers(0, 30)), max_size=40), st.integers(2, 16))
def test_every_row_is_run_once_and_in_order(events, max_batch):
    """An event is a new job, a pass, or the number of a job to cancel."""
    scheduler = opened(a=max_batch, b=max_batch)
    added, cancelled, evaluations = [], set(), defaultdict(list)

    def run_pass():
        batch = scheduler.next_batch()
        assert 0 < sum(piece.rows for piece in batch) <= max_batch
        assert len({piece.job.lane for piece in batch}) == 1
        assert len({piece.job.id for piece in batch} - cancelled) == len(batch)
        for piece in batch:
            for sample in range(piece.start, piece.stop):
                evaluations[piece.job.id, sample].append(piece.evaluation)
        scheduler.charge(batch[0].job.lane, 1)

    for event in events:
        if isinstance(event, tuple):
            added.append(event)
            scheduler.add(event)
        elif event == "pass" and not scheduler.idle:
            run_pass()
        elif event != "pass" and added:
            cancelled.add(gone := added[event % len(added)].id)
            scheduler.remove(gone)
    while not scheduler.idle:
        run_pass()

    expected = {(one.id, k): list(range(one.plan.steps)) for one in added for k in range(one.n)}
    assert evaluations.keys() <= expected.keys()
    assert all(evaluations[row] == steps for row, steps in expected.items() if row[0] not in cancelled)


@seeded
@given(st.lists(st.builds(work, steps=st.integers(20, 30), n=st.integers(8, 12)), min_size=1, max_size=5))
def test_no_job_starves_in_a_flood_of_shorter_ones(long_jobs):
    scheduler = opened(a=4)
    for one in long_jobs:
        scheduler.add(one)
    served = dict.fromkeys((one.id for one in long_jobs), 0)
    for turn in range(1, 120):
        if turn % PATIENCE:  # enough to fill every pass that is not given for age
            scheduler.add(work(n=4))
        for piece in scheduler.next_batch():
            if piece.job.id in served:
                served[piece.job.id] = turn
        assert turn - min(served.values()) <= PATIENCE * (len(long_jobs) + 1)


def test_a_long_job_ends_although_shorter_ones_never_stop_coming():
    scheduler = opened(a=4)
    scheduler.add(long := work(steps=5, n=2))
    for _ in range(1000):
        for _ in range(4):
            scheduler.add(work())
        if any(piece.job is long and piece.ends_job for piece in scheduler.next_batch()):
            return
    raise AssertionError("it starved")


def test_a_long_job_keeps_its_share_behind_a_backlog_of_short_ones():
    scheduler = opened(a=4)
    scheduler.add(long := work(steps=100, n=4))
    for _ in range(400):
        scheduler.add(work(n=4))
    served = sum(scheduler.next_batch()[0].job is long for _ in range(200))
    assert served == 200 // PATIENCE


def test_a_job_that_must_run_alone_shares_no_pass():
    scheduler = opened(a=8)
    for steps in (1, 2, 3, 4):
        scheduler.add(work(steps=steps)._replace(alone=steps % 2 == 0))
    batches = []
    while not scheduler.idle:
        batches.append(scheduler.next_batch())
    assert [len(batch) for batch in batches if any(piece.job.alone for piece in batch)] == [1] * 6


@seeded
@given(st.integers(0, 200))
def test_a_short_job_waits_at_most_one_pass_however_old_the_long_ones(age):
    scheduler = opened(a=4)
    for _ in range(3):
        scheduler.add(work(steps=128, n=50))
    for _ in range(age):
        scheduler.next_batch()
    scheduler.add(short := work())
    assert any(piece.job is short for piece in scheduler.next_batch() + scheduler.next_batch())


def test_models_share_time_and_an_idle_one_saves_none_up():
    scheduler, cost, spent = opened(a=2, b=2), {"a": 1, "b": 10}, Counter()
    scheduler.add(work("a", steps=100, n=100))
    for _ in range(500):
        scheduler.next_batch()
        scheduler.charge("a", 1)
    scheduler.add(work("b", steps=100, n=100))
    for _ in range(200):
        model = scheduler.next_batch()[0].job.lane
        scheduler.charge(model, cost[model])
        spent[model] += cost[model]
        assert abs(spent["a"] - spent["b"]) <= 11


@seeded
@given(st.integers(2, 5000))
def test_buckets_reach_the_largest_batch_with_little_padding(largest):
    buckets = buckets_up_to(largest)
    assert (buckets[0], buckets[-1]) == (1, largest)
    assert all(0 <= upper - (lower + 1) < upper / 5 for lower, upper in pairwise(buckets))


def test_background_work_yields_and_does_not_starve():
    scheduler, passes = opened(a=2), []
    scheduler.add(work(steps=100, n=100)._replace(background=True))
    scheduler.add(work(steps=100, n=200))
    for _ in range(100):
        passes.append(background := scheduler.next_batch()[0].job.background)
        scheduler.charge("a", 1, background)
    assert sum(passes) == 20
    assert (True, True) not in pairwise(passes)
