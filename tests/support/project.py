"""A settings file, a synthetic log and a store, driven as a user or a scheduler would."""

import json
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from io import StringIO
from unittest.mock import patch

import numpy as np
import polars as pl
import structlog
from scipy.special import ndtri

from monitor.cli.main import main
from monitor.config.loader import load_settings
from monitor.notify.dispatcher import deliver_pending_messages
from monitor.pipeline.run import ModelRunner, retire_absent_models, run_model
from monitor.store import tables
from monitor.store.alerts import find_alerts
from monitor.store.database import Store
from monitor.store.migrate import migrate_store
from monitor.store.results import find_results
from tests.support.strict_json import parse_strict_json
from tests.support.warehouses import Warehouse

BASELINE_DAYS = 14
# Keeps seeds positive for negative day numbers. The expected values in tests depend on it.
_SEED_OFFSET = date(2026, 3, 1).toordinal()


@dataclass(frozen=True)
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return parse_strict_json(self.out)


def run_cli(*arguments):
    """Run the command line in this process, and return its CommandResult."""
    out, err = StringIO(), StringIO()
    with patch.multiple(sys, argv=["rocwatch", *map(str, arguments)], stdout=out, stderr=err):
        try:
            main()
        except SystemExit as error:
            return CommandResult(error.code or 0, out.getvalue(), err.getvalue())
        finally:
            structlog.reset_defaults()


def generate_predictions(day, auc=0.9, rows=400, country="DE", share=0.3, seed=0, day_number=0):
    """Return a day of stratified binormal scores, which have almost no sampling noise.

    `share` is the share of positives. `day` sets only the timestamps. `seed` and `day_number`, the
    offset from day 0, seed the scores.
    """
    random = np.random.default_rng([seed, _SEED_OFFSET + day_number])
    positive_count = round(rows * share)
    signal = [
        ndtri((np.arange(size) + random.uniform(0.05, 0.95, size)) / size)
        for size in (positive_count, rows - positive_count)
    ]
    signal[0] += np.sqrt(2) * ndtri(auc)
    return pl.DataFrame(
        {
            "ts": f"{day} 12:00:00",
            "country": pl.Series([country] * rows, dtype=pl.String),
            "score": 1 / (1 + np.exp(1 - np.concatenate(signal))),
            "label": np.repeat([1, 0], [positive_count, rows - positive_count]),
        }
    )


class Project:
    """Days are addressed by index. Day 0 follows the baseline, and `today` is the current index."""

    def __init__(self, directory, store="sqlite:///store.db", today=200):
        self.directory, self.config = directory, directory / "rocwatch.yaml"
        self.day_zero = datetime.now(UTC).date() - timedelta(days=today)
        self.source = Warehouse(f"sqlite:///{directory}/log.db")
        self.source.load("log", generate_predictions(self.day_zero).clear())
        self.service = {"store": store}
        self.model = {
            "name": "fraud",
            "source": {"url": self.source.url, "table": "log"},
            "segments": ["country"],
            "baseline": self.get_range(-BASELINE_DAYS, -1),
        }
        # The settings of further models.
        self.others = []
        self.update_settings()

    def get_day(self, index):
        return self.day_zero + timedelta(days=index)

    def get_day_index(self, day):
        return day and (date.fromisoformat(str(day)) - self.day_zero).days

    def get_run_time(self, index):
        """Return 06:00 UTC on the day after day `index`."""
        return datetime.combine(self.get_day(index + 1), time(6), UTC)

    def get_range(self, first, last):
        return {"start": str(self.get_day(first)), "end": str(self.get_day(last))}

    def update_settings(self, service=None, **model):
        """Merge `service` and `model` into the settings, and rewrite the settings file."""
        self.service |= service or {}
        self.model |= model
        self.config.write_text(json.dumps(self.service | {"models": [self.model, *self.others]}))

    def disable_drift(self):
        """For tests of other alerts, whose planted changes also move the volume or the scores."""
        self.update_settings({"defaults": {"alerts": {"disable": ["volume", "score_drift"]}}})

    @property
    def settings(self):
        return load_settings(self.config)

    def append_days(self, days, change=lambda rows: rows, **options):
        """Append `change(generate_predictions(**options))` to the log for each of `days`."""
        frames = [
            change(generate_predictions(self.get_day(index), day_number=index, **options))
            for index in days
        ]
        self.source.append("log", pl.concat(frames))

    def append_baseline(self, *countries, **options):
        for seed, country in enumerate(countries or ["DE"]):
            self.append_days(range(-BASELINE_DAYS, 0), country=country, seed=seed, **options)

    def update_days(self, days, statement):
        """Execute `statement`, which must end in WHERE or AND, on the log's rows of `days`."""
        dates = ", ".join(f"'{self.get_day(index)}'" for index in days)
        self.source.execute(f"{statement} date(ts) IN ({dates})")

    def delete_days(self, days):
        self.update_days(days, "DELETE FROM log WHERE")

    def run_after_day(self, index):
        """Do the scheduled run that follows day `index`, and return the messages it enqueued."""
        now, settings = self.get_run_time(index), self.settings
        with Store(settings.store) as store:
            migrate_store(store)
            message_count = len(self.list_messages())
            runner = ModelRunner(store, lambda: now)
            retire_absent_models(runner, settings)
            for model in settings.models:
                run_model(runner, settings, model)
        return self.list_messages()[message_count:]

    def deliver_messages(self, index):
        """Deliver the outbox at the time of the run that follows day `index`."""
        now, settings = self.get_run_time(index), self.settings
        with Store(settings.store) as store:
            assert deliver_pending_messages(store, settings, lambda: now, timedelta(days=1)) == []

    def run_cli(self, *arguments):
        return run_cli(*arguments, "-c", self.config)

    def recompute_days(self, first, last):
        result = self.run_cli("evaluate", "--from", self.get_day(first), "--to", self.get_day(last))
        assert result.status == 0, result.err

    def read_store(self, read):
        with Store(self.settings.store) as store, store.read() as connection:
            return read(connection)

    def list_baselines(self, *flags):
        return self.run_cli("baseline", "--format", "json", *flags).json

    def list_messages(self):
        query = tables.outbox.select().order_by(tables.outbox.c.position)
        return self.read_store(
            lambda connection: [row.payload for row in connection.execute(query)]
        )

    def list_results(self, first=-1000, last=1000):
        name, days = self.model["name"], (self.get_day(first), self.get_day(last))
        return self.read_store(lambda connection: list(find_results(connection, name, *days)))

    def get_result(self, index, **segment):
        (result,) = (row for row in self.list_results(index, index) if row["segment"] == segment)
        return result

    def list_alerts(self, kind=None, **segment):
        """Return all alerts, or with a `kind`, those of that kind in `segment`."""
        alerts = self.read_store(find_alerts)
        return [
            alert for alert in alerts if not kind or (alert.kind, alert.segment) == (kind, segment)
        ]

    def get_alert_history(self, kind="auc", **segment):
        """Return each alert's severity, opening day, closing day and close reason."""
        return [
            (
                alert.severity,
                self.get_day_index(alert.opened),
                self.get_day_index(alert.closed),
                alert.close_reason,
            )
            for alert in self.list_alerts(kind, **segment)
        ]
