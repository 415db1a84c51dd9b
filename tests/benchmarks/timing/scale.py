"""Measures very large days, and a long history of many segments."""

import json
import re

import sqlalchemy as sa

from monitor.config.loader import load_settings
from monitor.segments import compute_series_id
from monitor.store import tables
from monitor.store.database import Store
from tests.benchmarks.timing.logs import SEGMENTS, generate_log, get_past_day, load_logs
from tests.benchmarks.timing.measuring import (
    run_module,
    run_rocwatch,
    select_median_run,
    time_function,
    write_settings,
)
from tests.support.daemon import Daemon
from tests.support.servers import Postgres
from tests.support.warehouses import Warehouse

# Each copy's scores are perturbed, so that the views have no more ties than a real log.
_CREATE_VIEW = (
    "CREATE VIEW {name} AS SELECT day::timestamp AS ts, country, device, channel, label, "
    "score * (1 - copy * 1e-4 - (day::date - DATE '2000-01-01') * 1e-9) AS score FROM log, "
    "generate_series(1, {copies}) copy, generate_series(DATE '{first}', DATE '{last}', '1 day') day"
)


def measure_peak_memory(directory, report):
    """Views repeat 2 million stored rows, which saves disk space and reads like a table."""
    with Postgres("timezone=UTC") as server:
        source, day = Warehouse(server.get_url()), get_past_day(1)
        load_logs(source, [generate_log(get_past_day(40), 2_000_000)])

        def evaluate_view(name, copies, first, **model):
            source.execute(_CREATE_VIEW.format(name=name, copies=copies, first=first, last=day))
            write_settings(directory, source.url, first, day, name, segments=SEGMENTS, **model)
            return run_rocwatch(
                directory, "evaluate", *(["--from", day, "--to", day] if copies > 1 else [])
            )

        sample = {"baseline": {"query": "SELECT * FROM log LIMIT 100000"}}
        for name, measure_run, required, target in (
            ("A day of 20 million rows", lambda: evaluate_view("big", 10, day, **sample), 1.5, 1),
            (
                "A day of 100 million, aggregated in the database",
                lambda: evaluate_view("huge", 50, day, source={"round_scores": 3}, **sample),
                0.5,
                0.5,
            ),
        ):
            run = measure_run()
            report.check_maximum(
                f"{name} ({run.seconds:.0f} s), peak memory",
                run.peak_bytes / 1e9,
                "GB",
                required,
                target,
            )


def measure_idle_fleet(directory, report):
    url = f"sqlite:///{directory}/log.db"
    days = (generate_log(get_past_day(count), 500, 0.3, 5) for count in range(20, 0, -1))
    load_logs(Warehouse(url), days)
    defaults = {
        "source": {"url": url, "table": "log"},
        "segments": ["country"],
        "baseline": {"start": str(get_past_day(20)), "end": str(get_past_day(11))},
    }
    settings = {"defaults": defaults, "models": [{"name": f"m{index}"} for index in range(200)]}
    (directory / "rocwatch.yaml").write_text(json.dumps(settings))
    report.print_value("A first run of 200 models", run_rocwatch(directory, "evaluate"))
    run = select_median_run([run_rocwatch(directory, "evaluate") for _ in range(3)])
    report.check_maximum("An idle run of 200 models, CPU time", run.cpu_seconds, "s", 6, 3)


def measure_long_history(directory, report):
    """One evaluated day of 10,000 segments is copied to each day of a year."""
    url, first, copied_day, last = (
        f"sqlite:///{directory}/log.db",
        get_past_day(368),
        get_past_day(366),
        get_past_day(1),
    )
    load_logs(
        Warehouse(url),
        (
            generate_log(day, 1_000_000, 0.25, 10_000, 0)
            for day in (first, get_past_day(367), copied_day, last)
        ),
    )
    write_settings(
        directory, url, first, get_past_day(367), segments=["country"], labels={"revisit": "0d"}
    )
    run_rocwatch(directory, "baseline", "--accept")
    report.print_value(
        "A first day of 10,000 segments",
        run_rocwatch(directory, "evaluate", "--from", copied_day, "--to", copied_day),
    )
    with Store(load_settings(directory / "rocwatch.yaml").store) as store:
        for day in map(get_past_day, range(365, 1, -1)):
            with store.write() as connection:
                for table in (tables.days, tables.results):
                    copy = sa.select(
                        *(sa.literal(day) if column.name == "day" else column for column in table.c)
                    )
                    connection.execute(
                        table.insert().from_select(
                            table.c.keys(), copy.filter_by(model="m", day=copied_day)
                        )
                    )
    report.print_value("A day after a year of them", run_rocwatch(directory, "evaluate"))
    with Daemon(directory / "rocwatch.yaml") as daemon:
        daemon.wait_for_event("run_finished")
        segment = f"/segment/{compute_series_id('m', {'country': 'c7'})}"
        for path in (
            "/metrics",
            "/",
            "/model?name=m",
            segment,
            f"{segment}?days=365",
            f"/segment/{compute_series_id('m', {})}",
        ):
            cold, warm = (
                time_function(lambda path=path: daemon.get(path).raise_for_status(), count)[0]
                for count in (1, 5)
            )
            name = re.sub(r"\d{9,}", "ID", path)
            report.check_maximum(f"GET {name} (then {warm:.3f} s), first time", cold, "s", 0.5, 0.2)
        daemon.lines.clear()
    for arguments in (["results"], ["alerts"], ["report", "--output", directory / "report.html"]):
        report.print_value(f"  {arguments[0]}", run_rocwatch(directory, *arguments))
    seconds = select_median_run([run_module("monitor", "--help") for _ in range(5)]).seconds
    report.check_maximum("--help", seconds, "s", 0.5, 0.2)
