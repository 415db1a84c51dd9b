"""The daemon's own counters and gauges."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class ProcessMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.runs = Counter(
            "rocwatch_runs", "Runs of a model, by outcome.", ["model", "outcome"], registry=registry
        )
        self.run_seconds = Gauge(
            "rocwatch_run_duration_seconds",
            "How long the last successful run took.",
            ["model"],
            registry=registry,
        )
        self.rows_read = Counter(
            "rocwatch_rows_read", "Source rows read for days.", ["model"], registry=registry
        )
        self.errors = Counter(
            "rocwatch_errors", "Failures, by the part that failed.", ["part"], registry=registry
        )
        self.settings_ok = Gauge(
            "rocwatch_settings_ok",
            "0 while the settings file cannot be reloaded.",
            registry=registry,
        )
        self.settings_ok.set(1)
        # Initialized to 0, since `increase()` misses the first increment of a new series.
        for part in ("source", "store", "settings", "heartbeat", "clock", "internal"):
            self.errors.labels(part)
