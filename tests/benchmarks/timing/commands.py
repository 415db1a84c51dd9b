"""Times whole commands, from process start to exit."""

import polars as pl

from tests.benchmarks.timing.logs import (
    SEGMENTS,
    generate_log,
    generate_wide_log,
    get_past_day,
    load_logs,
)
from tests.benchmarks.timing.measuring import (
    assert_same_aucs,
    run_module,
    run_rocwatch,
    select_median_run,
    write_settings,
)
from tests.support.servers import Postgres
from tests.support.shared import ROOT
from tests.support.warehouses import Warehouse

DAYS, ROWS, ROUNDS = 8, 1_500_000, 3
_PEER_NAMES = {
    "pandas": "pandas + scikit-learn",
    "adbc": "ADBC + scors",
    "parquet": "polars + scors",
}


def measure_postgres(directory, report):
    with Postgres() as server:
        _compare_with_peers(
            directory, report, "PostgreSQL", server.get_url(), {"pandas": (8, 12), "adbc": (2, 3)}
        )


def measure_sqlite(directory, report):
    _compare_with_peers(
        directory, report, "SQLite", f"sqlite:///{directory}/log.db", {"pandas": (5, 8)}
    )


def _compare_with_peers(directory, report, database, url, targets):
    """Time `evaluate` against each peer in `targets`, which holds (required, target) ratios."""
    load_logs(
        Warehouse(url), (generate_log(get_past_day(DAYS - index), ROWS) for index in range(DAYS))
    )
    compare_loaded_log(directory, report, database, url, targets)


def compare_loaded_log(directory, report, database, url, targets, path=None, segment_count=260):
    """With `path`, the log is that file."""
    runs = {name: [] for name in ("rocwatch", *targets)}
    # Interleaved, so that changes in the machine's load affect both sides.
    for _ in range(ROUNDS):
        baseline = get_past_day(DAYS), get_past_day(DAYS - 1)
        runs["rocwatch"].append(
            time_first_run(directory, url, *baseline, table=path or "log", segments=SEGMENTS)
        )
        for peer in targets:
            arguments = "tests.benchmarks.timing.peers", peer, path or url, get_past_day(DAYS), DAYS
            runs[peer].append(run_module(*arguments))
    results = run_rocwatch(
        directory, "results", "--from", get_past_day(DAYS), "--format", "json"
    ).json
    aucs = {f"{row['day']} {','.join(row['segment'].values())}": row["auc"] for row in results}
    assert len(aucs) == (DAYS - 2) * segment_count
    for peer, (required, target) in targets.items():
        median_run, median_peer_run = (
            select_median_run(runs["rocwatch"]),
            select_median_run(runs[peer]),
        )
        assert_same_aucs(aucs, median_peer_run.json)
        name = _PEER_NAMES[peer]
        pairs = zip(runs["rocwatch"], runs[peer], strict=True)
        rounds = ", ".join(f"{peer_run.seconds / run.seconds:.1f}x" for run, peer_run in pairs)
        report.check_minimum(
            f"evaluate on {database} against {name}",
            median_peer_run.seconds / median_run.seconds,
            required,
            target,
            f"{median_run} against {median_peer_run}; by round {rounds}",
        )


def time_first_run(directory, url, first, last, **model):
    write_settings(directory, url, first, last, **model)
    return run_rocwatch(directory, "evaluate")


_MODEL_VARIANTS = {
    "plain": {},
    "tied scores": {"columns": {"score": "tied"}},
    "weights": {"columns": {"weight": "w"}},
    "entities": {"columns": {"entity": "user_id"}},
    "a challenger": {"columns": {"challengers": ["challenger"]}},
    "three classes": {
        "columns": {"label": "kind", "classes": {"0": "challenger", "1": "score", "2": "w"}}
    },
    "round_scores 3": {"source": {"round_scores": 3}},
}


def measure_model_variants(directory, report):
    """Time four days, two of them the baseline, at a typical size and at ten times that."""
    with Postgres() as server:
        url, sizes = server.get_url(), {"typical": 100_000, "large": 1_000_000}
        for table, rows in sizes.items():
            load_logs(
                Warehouse(url),
                (
                    generate_wide_log(get_past_day(4 - index), rows, share=0.2, skew=1.5)
                    for index in range(4)
                ),
                table,
            )
        for name, model in _MODEL_VARIANTS.items():
            baseline = get_past_day(4), get_past_day(3)
            runs = [
                time_first_run(directory, url, *baseline, table=table, segments=SEGMENTS, **model)
                for table in sizes
            ]
            report.print_value(
                f"4 days of 100,000 / 1,000,000 rows, {name}", " / ".join(map(str, runs))
            )
        for table, rows in {"year": 1000, "busy_year": 10_000}.items():
            load_logs(
                Warehouse(url),
                [
                    pl.concat(
                        generate_log(get_past_day(365 - index), rows, 0.2, 10)
                        for index in range(365)
                    )
                ],
                table,
            )
            run = time_first_run(
                directory,
                url,
                get_past_day(365),
                get_past_day(338),
                table=table,
                segments=SEGMENTS[:3],
            )
            report.print_value(f"A year of {rows:,} rows a day, 20 segments", run)
            bytes_per_result = (directory / "rocwatch.db").stat().st_size / (337 * 20)
            report.print_value(
                "  the store, for each segment and day", f"{bytes_per_result / 1e3:.1f} kB"
            )
            _measure_other_commands(directory, report, url, table)


def _measure_other_commands(directory, report, url, table):
    for arguments in (
        ["evaluate"],
        ["results"],
        ["results", "--from", get_past_day(365), "--format", "csv"],
        ["curve", "--day", get_past_day(1)],
        ["alerts", "--all"],
        ["baseline"],
        ["check"],
        ["report", "--output", directory / f"{table}.html"],
        ["backtest"],
    ):
        report.print_value(
            f"  then {' '.join(map(str, arguments[:2]))}", run_rocwatch(directory, *arguments)
        )
    (directory / "rocwatch.yaml").unlink()
    report.print_value("  then init", run_rocwatch(directory, "init", url, table))


def measure_flights(directory, report):
    path = ROOT.parent / "shared/data/flights.parquet"
    if not path.exists():
        return report.print_value("The flights log", "not measured, as its file is absent")
    with Postgres() as server:
        for url in (f"sqlite:///{directory}/log.db", server.get_url()):
            Warehouse(url).load("log", pl.read_parquet(path))
            write_settings(
                directory, url, "2013-02-01", "2013-02-28", segments=["origin", "carrier"]
            )
            run = run_rocwatch(directory, "evaluate", "--from", "2013-02-01", "--to", "2013-12-31")
            report.check_maximum(
                f"The flights log from {Warehouse(url).backend}", run.seconds, "s", 15, 15
            )
            report.print_value(
                "  then its empty years up to today", run_rocwatch(directory, "evaluate")
            )
    return None
