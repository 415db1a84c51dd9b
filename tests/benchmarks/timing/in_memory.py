"""Benchmarks that start from a frame of rows in memory, so that no read is timed."""

import logging
import threading

import structlog

from monitor.config.loader import load_settings
from monitor.detection.calculator import build_metric_options
from monitor.pipeline.context import RunContext
from monitor.pipeline.evaluation import DayEvaluator
from monitor.pipeline.periods import plan_periods
from monitor.pipeline.run import get_utc_now
from monitor.source.reader import Chunk, SourceReader
from monitor.stats.compute import compute_metrics
from monitor.stats.grouped_scores import GroupedScores, get_score_column, get_segment_column
from monitor.stats.grouping import group_scores
from monitor.store.database import Store
from monitor.store.migrate import migrate_store
from monitor.store.models import acquire_lease
from monitor.store.results import find_results
from tests.benchmarks.timing import peers
from tests.benchmarks.timing.logs import SEGMENTS, generate_log, get_past_day, load_logs
from tests.benchmarks.timing.measuring import assert_same_aucs, time_function, write_settings
from tests.support.warehouses import Warehouse


def _group_day_rows(model, day, frame):
    segments = {get_segment_column(index): name for index, name in enumerate(model.segment_columns)}
    rows = frame.select("label", **segments, **{get_score_column(0): "score"})
    # Adding the day afterwards saves grouping by a constant.
    return group_scores(rows, model.class_labels).with_columns(day=day)


def _create_evaluator(model, lease, reader):
    context = RunContext(model, lease, reader, get_utc_now(), threading.Event(), lambda *_: None)
    period = plan_periods(context)[-1]
    return DayEvaluator(period.context, period.record)


def measure_against_scors(directory, report):
    day = get_past_day(1)
    write_settings(directory, "sqlite:///unused.db", day, day, segments=SEGMENTS)
    (model,) = load_settings(directory / "rocwatch.yaml").models
    for positive_share, required, target in [(0.05, 3, 4), (0.5, 1.5, 2)]:
        frame = generate_log(day, 5_000_000, positive_share)
        seconds, metrics = time_function(
            lambda rows=frame: compute_metrics(
                GroupedScores.from_frame(_group_day_rows(model, day, rows)),
                build_metric_options(model),
            )
        )
        peer_seconds, peer_aucs = time_function(lambda rows=frame: peers.compute_scors_aucs(rows))
        rows = metrics.select("auc", *map(get_segment_column, range(3))).iter_rows()
        assert_same_aucs({",".join(filter(None, values)): auc for auc, *values in rows}, peer_aucs)
        name = f"5 million rows in memory, {positive_share:.0%} positives, against scors"
        detail = f"{seconds:.2f} s against {peer_seconds:.2f} s"
        report.check_minimum(name, peer_seconds / seconds, required, target, detail)


def measure_many_segments(directory, report):
    """Each timed day is new, and the alert rules see the days before it."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    frames = {
        get_past_day(n): generate_log(get_past_day(n), 1_000_000, 0.25, 10_000, skew=0)
        for n in range(7, 0, -1)
    }
    days, url = list(frames), f"sqlite:///{directory}/log.db"
    load_logs(Warehouse(url), (frames[day] for day in days[:2]))
    write_settings(directory, url, *days[:2], segments=["country"])
    settings, remaining_days = load_settings(directory / "rocwatch.yaml"), iter(days[2:])
    (model,) = settings.models
    with Store(settings.store) as store:
        migrate_store(store)
        with (
            acquire_lease(store, model.name) as lease,
            SourceReader(model, threading.Event()) as reader,
        ):
            evaluator = _create_evaluator(model, lease, reader)

            def evaluate_next_day():
                day = next(remaining_days)
                groups = _group_day_rows(model, day, frames[day])
                evaluator._evaluate_chunk(Chunk(day, day, groups, []), set())

            seconds, _ = time_function(evaluate_next_day)
        with store.read() as connection:
            results = list(find_results(connection, model.name, days[-1], days[-1]))
    table = frames[days[-1]].to_pandas()
    peer_seconds, peer_aucs = time_function(
        lambda: peers.compute_sklearn_aucs(table, [["country"]]), times=1
    )
    assert len(results) == 10_001
    assert_same_aucs({",".join(r["segment"].values()): r["auc"] for r in results}, peer_aucs)
    name = "10,000 segments in 1 million rows, stored and evaluated, against scikit-learn"
    detail = f"{seconds:.2f} s against {peer_seconds:.2f} s"
    report.check_minimum(name, peer_seconds / seconds, 10, 20, detail)
