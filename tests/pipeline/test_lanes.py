"""Jobs that run two at a time."""

import threading

from hypothesis import given
from hypothesis import strategies as st

from vesselflow.cohort.lanes import LANES, in_lanes


@given(st.lists(st.booleans(), max_size=12))
def test_results_keep_their_order_and_a_large_job_runs_alone(small):
    events = []

    def work(job):
        events.append(job)
        threading.Event().wait(0.001 * (job % 3))
        events.append(job)
        return -job

    jobs = range(len(small))
    assert list(in_lanes(work, jobs, small.__getitem__)) == [-job for job in jobs]
    for job in (job for job in jobs if not small[job]):
        assert events[2 * job : 2 * job + 2] == [job, job]


def test_small_jobs_overlap():
    meeting = threading.Barrier(LANES, timeout=30)
    places = list(in_lanes(lambda job: job and meeting.wait(), range(LANES + 1), lambda _: True))
    assert sorted(places[1:]) == list(range(LANES))


def test_closing_drops_the_jobs_that_wait():
    done = []
    results = in_lanes(done.append, range(100), lambda _: True)
    next(results), next(results)
    results.close()
    assert 2 <= len(done) <= 2 + LANES
