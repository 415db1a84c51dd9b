"""The long fault-injection tests, which `make faults` runs."""

import signal
from contextlib import suppress
from itertools import count
from unittest.mock import patch

import pytest

from monitor.store.database import Store
from monitor.store.migrate import migrate_store
from tests.support.daemon import Daemon
from tests.support.fault_injection import (
    build_degraded_project,
    dump_store,
    run_kill_test,
    run_soak_test,
)
from tests.support.full_model import LAST_DAY, LAST_DUE_DAY, build_full_project, correct_full_log


def assert_100_kills_change_nothing(directory, create_store, seed):
    project = build_full_project(directory)
    kills_by_phase = run_kill_test(project, correct_full_log, create_store, 100, seed)
    print(kills_by_phase)
    assert set(kills_by_phase) == {"migration", "evaluation", "delivery"}


def test_100_kills_change_no_result_on_sqlite(tmp_path):
    store_urls = (f"sqlite:///store{index}.db" for index in count())
    assert_100_kills_change_nothing(tmp_path, store_urls.__next__, seed=11)


def test_100_kills_change_no_result_on_postgresql(tmp_path, postgres):
    assert_100_kills_change_nothing(tmp_path, postgres.create_database, seed=12)


@pytest.mark.parametrize(
    ("build_project", "changed_day", "run_count"),
    [(build_degraded_project, 11, 1001), (build_full_project, LAST_DUE_DAY, 301)],
)
def test_runs_leak_no_memory_threads_or_descriptors(
    tmp_path, postgres, build_project, changed_day, run_count
):
    project = build_project(tmp_path)
    project.update_settings({"store": postgres.create_database()})
    usages = run_soak_test(project, changed_day, run_count)
    print(usages)
    warm_usage, final_usage = usages[2], usages[-1]
    assert final_usage.memory_bytes < 1.05 * warm_usage.memory_bytes
    assert final_usage.thread_count <= warm_usage.thread_count + 3
    assert final_usage.descriptor_count <= warm_usage.descriptor_count + 3


def test_suspended_replica_loses_its_lock_after_a_timeout(tmp_path, postgres):
    project = build_degraded_project(tmp_path, postgres.create_database())
    with Daemon(project.config) as suspended:
        suspended.wait_for_event("days_evaluated")
        suspended.send_signal(signal.SIGSTOP)
        with Daemon(project.config) as other:
            other.wait_for_event("run_finished")
        expected_content = dump_store(project)
        suspended.send_signal(signal.SIGCONT)
        suspended.wait_for_event("run_finished")
    assert dump_store(project) == expected_content and len(project.list_results()) == 12 * 3


def test_a_crash_before_any_transaction_changes_no_result(tmp_path):
    """Unlike random kills, this reaches every gap between two transactions."""
    project, store_file = build_full_project(tmp_path), tmp_path / "store.db"
    with Store(project.settings.store) as store:
        migrate_store(store)

    def complete_run():
        project.run_after_day(LAST_DAY)
        messages = [(message["text"], message["alerts"]) for message in project.list_messages()]
        return dump_store(project), messages

    for _ in ("catch-up", "correction"):
        initial_content = store_file.read_bytes()
        expected = complete_run()
        for commit_count in count():
            store_file.write_bytes(initial_content)
            if not crash_run(project, commit_count):
                break
            assert complete_run() == expected, f"after {commit_count} transactions"
        assert commit_count > 10
        correct_full_log(project)


def crash_run(project, commit_count):
    """Abort a run after `commit_count` write transactions. Return False if it has no more."""
    write, indices = Store.write, count()

    def write_or_exit(store):
        if next(indices) >= commit_count:
            raise SystemExit
        return write(store)

    with patch.object(Store, "write", write_or_exit), suppress(SystemExit):
        project.run_after_day(LAST_DAY)
        return False
    return True
