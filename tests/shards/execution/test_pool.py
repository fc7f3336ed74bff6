"""The parallel map on local worker processes."""

import os

import pytest
from pool_tasks import CallRecorder, fail_or_sleep, read_initial_thread_count
from support import get_worker_pids, wait_until

from inkmill.shards import InkmillError
from inkmill.shards.execution.parallel import map_tasks, prestart_workers, resolve_worker_count

TASK_COUNT = 12


def wait_for_workers(worker_count):
    wait_until(lambda: len(get_worker_pids()) == worker_count)
    return get_worker_pids()


@pytest.fixture(scope="module")
def prestarted_runs():
    """The process IDs of a prestarted pool, and the records of two maps on it, by function name."""
    with prestart_workers(TASK_COUNT, 2):
        worker_pids = wait_for_workers(2)
        records = {name: map_tasks(CallRecorder(name), range(TASK_COUNT), 2, name) for name in ("first", "second")}
    return worker_pids, records


@pytest.mark.slow
class TestPrestartedPool:
    def test_results_are_in_task_order(self, prestarted_runs):
        _, records = prestarted_runs
        assert [record.task for record in records["first"]] == list(range(TASK_COUNT))

    def test_every_map_reuses_the_workers(self, prestarted_runs):
        worker_pids, records = prestarted_runs
        assert {record.pid for record in records["first"] + records["second"]} == worker_pids

    def test_second_map_replaces_the_function(self, prestarted_runs):
        _, records = prestarted_runs
        assert {record.function_name for record in records["second"]} == {"second"}

    def test_each_worker_keeps_one_copy_of_the_function(self, prestarted_runs):
        _, records = prestarted_runs
        assert len({(record.pid, record.call_count) for record in records["first"]}) == TASK_COUNT

    def test_each_worker_has_a_distinct_index(self, prestarted_runs):
        _, records = prestarted_runs
        workers = {(record.pid, record.worker_index) for record in records["first"] + records["second"]}
        assert sorted(worker_index for _, worker_index in workers) == [0, 1]

    def test_workers_exit_with_the_context(self, prestarted_runs):
        worker_pids, _ = prestarted_runs
        assert worker_pids.isdisjoint(get_worker_pids())


@pytest.mark.slow
def test_map_starts_a_new_pool_if_the_prestarted_one_is_too_small():
    with prestart_workers(task_count=2, worker_count=3):
        prestarted_pids = wait_for_workers(2)
        records = map_tasks(CallRecorder("large"), range(3), 3, "large")
    assert prestarted_pids.isdisjoint(record.pid for record in records)


@pytest.mark.slow
@pytest.mark.parametrize("parent_thread_count", [None, "7"])
def test_only_workers_are_limited_to_one_thread(monkeypatch, parent_thread_count):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if parent_thread_count:
        monkeypatch.setenv("OMP_NUM_THREADS", parent_thread_count)
    assert map_tasks(read_initial_thread_count, range(2), 2, "reading") == ["1", "1"]
    assert os.environ.get("OMP_NUM_THREADS") == parent_thread_count


@pytest.mark.slow
def test_task_error_kills_the_workers_before_it_is_raised():
    with prestart_workers(1000, 2):
        with pytest.raises(InkmillError, match=r"^task 1 failed$"):
            map_tasks(fail_or_sleep, range(1000), 2, "failing")
        assert not get_worker_pids()


def test_worker_count_is_limited_by_the_task_count():
    assert resolve_worker_count(4, task_count=3) == 3
