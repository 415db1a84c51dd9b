"""Short versions of the tests that `make faults` runs."""

from itertools import count

from tests.support.fault_injection import (
    build_degraded_project,
    correct_degraded_days,
    run_kill_test,
    run_soak_test,
)


def assert_kills_change_nothing(directory, create_store, kill_count, seed):
    project = build_degraded_project(directory)
    kills_by_phase = run_kill_test(project, correct_degraded_days, create_store, kill_count, seed)
    assert kills_by_phase.total() == kill_count


def test_kills_change_no_result_on_sqlite(tmp_path):
    store_urls = (f"sqlite:///store{index}.db" for index in count())
    assert_kills_change_nothing(tmp_path, store_urls.__next__, kill_count=6, seed=1)


def test_kills_change_no_result_on_postgresql(tmp_path, postgres):
    assert_kills_change_nothing(tmp_path, postgres.create_database, kill_count=4, seed=2)


def test_runs_under_constant_scraping_leak_no_threads_or_descriptors(tmp_path):
    usages = run_soak_test(build_degraded_project(tmp_path), changed_day=11, run_count=41)
    for resource in ("thread_count", "descriptor_count"):
        counts = [getattr(usage, resource) for usage in usages]
        assert min(counts[-3:]) <= max(counts[2:5]) + 3
