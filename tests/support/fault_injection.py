"""Kill and soak tests, which run briefly in CI and at length under `make faults`."""

import math
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from typing import NamedTuple

import psutil

from monitor.store import drift_tables, tables
from monitor.store.database import Store
from monitor.store.migrate import get_schema_revision
from tests.support.daemon import Daemon
from tests.support.project import Project
from tests.support.receiver import HANG, Receiver
from tests.support.servers import wait_until

# Prints a line once its imports are done. Otherwise most kills would occur before any work.
_PRELOADED_MAIN = """
import alembic.command, httpx, monitor.notify.dispatcher, monitor.pipeline.run
from monitor.cli.main import main
print(flush=True)
main()
"""
_COMPARED_TABLES = (
    tables.version_days,
    tables.series,
    tables.baseline_results,
    tables.baseline_curves,
    tables.days,
    tables.results,
    tables.curves,
    tables.alerts,
    tables.notified_alerts,
    drift_tables.drift_results,
    drift_tables.drift_checkpoints,
)
# These depend on the time of the run, or on the order of summation.
_NONDETERMINISTIC_COLUMNS = ("input_digest", "checksum")
_MEAN_COLUMNS = ("mean", "baseline_mean")
# The relative number of kills in each phase.
_PHASE_WEIGHTS = {"migration": 1, "delivery": 1, "evaluation": 3}


class ResourceUsage(NamedTuple):
    memory_bytes: int
    thread_count: int
    descriptor_count: int


class _Mean(float):
    """The order of summation changes its last bits, even between two undisturbed runs."""

    def __eq__(self, other):
        return isinstance(other, float) and math.isclose(self, other, rel_tol=1e-12, abs_tol=1e-14)


def dump_store(project):
    """Return the deterministic content of the store, as rows by table name."""

    def read_rows(connection, table):
        columns = [column for column in table.c if column.name not in _NONDETERMINISTIC_COLUMNS]
        query = table.select().with_only_columns(*columns).order_by(*table.primary_key)
        return [
            {name: _Mean(v) if name in _MEAN_COLUMNS and v else v for name, v in row.items()}
            for row in connection.execute(query).mappings()
        ]

    return project.read_store(
        lambda connection: {table.name: read_rows(connection, table) for table in _COMPARED_TABLES}
    )


def build_degraded_project(directory, store="sqlite:///store.db"):
    """The AUC of FR drops from day 8, and yesterday is day 11. Each day is a separate chunk."""
    project = Project(directory, store, today=12)
    project.update_settings(source=project.model["source"] | {"max_rows_per_day": 1000})
    project.append_baseline("DE", "FR")
    project.append_days(range(12))
    project.append_days([0, 1, *range(3, 8)], country="FR")
    project.append_days([2, *range(8, 12)], country="FR", auc=0.7)
    return project


def correct_degraded_days(project):
    project.update_days(range(8, 12), "DELETE FROM log WHERE country = 'FR' AND")
    project.append_days(range(8, 12), country="FR")


def run_kill_test(project, correct_log, create_store, kill_count, seed):
    """Assert that killing and restarting `evaluate` changes no result. Return kills by phase.

    The project's log must raise an alert, and `correct_log(project)` must resolve it.
    """
    rng, kills_by_phase = random.Random(seed), Counter()
    project.source.execute("CREATE TABLE original AS SELECT * FROM log")
    expected, stage_seconds = _run_scenario(project, correct_log, create_store(), lambda *_: False)

    def kill_process(process, receiver, stage):
        """Kill `process` in the least covered phase. Return whether it was still running."""
        if kills_by_phase.total() >= kill_count:
            return False
        target_phase = min(
            _PHASE_WEIGHTS, key=lambda phase: kills_by_phase[phase] / _PHASE_WEIGHTS[phase]
        )
        if target_phase == "migration" and not _is_migrated(project):
            time.sleep(rng.uniform(0, 0.12))
        elif target_phase == "delivery":
            receiver.responses, request_count = [HANG], len(receiver.requests)
            wait_until(
                lambda: len(receiver.requests) > request_count or process.poll() is not None,
                "a message",
            )
            receiver.responses = []
        else:
            time.sleep(rng.uniform(0, stage_seconds[stage]))
        process.kill()
        if process.wait() == 0:
            return False
        kills_by_phase[_detect_phase(project, stage)] += 1
        return True

    while kills_by_phase.total() < kill_count:
        assert _run_scenario(project, correct_log, create_store(), kill_process)[0] == expected
    return kills_by_phase


def _run_scenario(project, correct_log, store, kill_process):
    """Run `evaluate` to completion twice: to catch up, and after the degraded days are corrected.

    Return the store's content with the delivered messages, and the duration of each stage.
    """
    project.source.execute("DELETE FROM log", "INSERT INTO log SELECT * FROM original")
    command = [sys.executable, "-c", _PRELOADED_MAIN, "evaluate", "-c", project.config]
    stage_seconds = []
    with Receiver() as receiver:
        project.update_settings(
            {"store": store, "notify": [{"name": "hook", "webhook": receiver.url}]}
        )
        for stage in range(2):
            while True:
                with subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                ) as process:
                    process.stdout.readline()
                    start_time = time.monotonic()
                    if not kill_process(process, receiver, stage):
                        assert process.wait() == 0
                        break
            stage_seconds.append(time.monotonic() - start_time)
            correct_log(project)
    payloads_by_id = {}
    for payload in receiver.payloads:
        assert payloads_by_id.setdefault(payload["id"], payload) == payload
    assert len(payloads_by_id) == 2
    messages = [(payload["text"], payload["alerts"]) for payload in payloads_by_id.values()]
    return (dump_store(project), messages), stage_seconds


def _detect_phase(project, stage):
    """Return the phase that a killed process had reached. Each stage enqueues one message."""
    if not _is_migrated(project):
        return "migration"
    return "delivery" if len(project.list_messages()) > stage else "evaluation"


def _is_migrated(project):
    with Store(project.settings.store) as store:
        return get_schema_revision(store) is not None


def run_soak_test(project, changed_day, run_count):
    """Run the daemon under constant scraping. Return its ResourceUsage in each 10% of the runs.

    The scores of `changed_day`, which must be due, change before each run.
    """
    samples, status_counts, stop_event = [], Counter(), threading.Event()
    with Receiver() as receiver:
        channel = {"name": "hook", "webhook": receiver.url}
        project.update_settings(
            {"schedule": {"every": "0.05s"}, "notify": [channel], "heartbeat": receiver.url}
        )
        with Daemon(project.config) as daemon:
            daemon.wait_for_event("run_finished")

            def scrape_until_stopped():
                while not stop_event.wait(0.02):
                    status_counts.update(daemon.get(path).status_code for path in ("/metrics", "/"))

            scraper = threading.Thread(target=scrape_until_stopped)
            scraper.start()
            process = psutil.Process(daemon.process.pid)
            try:
                for run_number in range(2, run_count + 1):
                    project.update_days(
                        [changed_day], "UPDATE log SET score = score * 0.9999 WHERE"
                    )
                    daemon.wait_for_event("run_finished", run_number)
                    samples.append(
                        (process.memory_info().rss, process.num_threads(), process.num_fds())
                    )
            finally:
                stop_event.set()
                scraper.join()
            assert set(status_counts) == {200} and not daemon.find_events("run_failed")
            assert len(daemon.find_events("days_evaluated")) > run_count / 4
            assert daemon.terminate_process() == 0
    window_size = len(samples) // 10
    windows = (samples[index * window_size : (index + 1) * window_size] for index in range(10))
    # The minimum of each window, because a sample may include a run's open connections.
    return [ResourceUsage(*map(min, zip(*window, strict=True))) for window in windows]
