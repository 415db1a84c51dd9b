"""Trials through the `rocwatch` process and a webhook on loopback."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tests.benchmarks.causes import planting
from tests.benchmarks.causes.planting import BASELINE_DAYS
from tests.benchmarks.flights_model import FEATURES, predict_scores
from tests.benchmarks.trials import Measurement
from tests.support.receiver import Receiver

_HEALTHY_DAYS, _BROKEN_DAYS = 5, 7
_DELAY = pl.col("dep_delay")
_FAULTS = {
    "NULL": pl.lit(None, pl.Float32),
    "constant": _DELAY * 0,
    "hours": _DELAY / 60,
    "wrong join": _DELAY.shuffle(seed=0),
}
_HOTEL_FEATURES = [
    *("market_segment", "deposit_type", "customer_type", "country", "lead_time", "adr"),
    *("previous_cancellations", "total_of_special_requests", "booking_changes"),
    "required_car_parking_spaces",
]


def measure_broken_airport(random, size, data):
    """Break `dep_delay` in one airport, in days of random order that end yesterday."""
    days, counts = planting.load_days(data), {"unnamed": 0, "split": 0}
    day_count = BASELINE_DAYS + _HEALTHY_DAYS + _BROKEN_DAYS
    first = datetime.now(UTC).date() - timedelta(day_count)
    cases = [(fault, segments) for fault in _FAULTS for segments in ([], ["origin", "carrier"])]
    for fault, segments in cases:
        airport = str(random.choice(["EWR", "JFK", "LGA"]))
        rows = pl.concat(
            days[index].with_columns(day=first + timedelta(offset))
            for offset, index in enumerate(random.permutation(len(days))[:day_count])
        )
        onset = first + timedelta(day_count - _BROKEN_DAYS)
        is_broken = (pl.col("origin") == airport) & (pl.col("day") >= onset)
        rows = rows.with_columns(
            dep_delay=pl.when(is_broken).then(_FAULTS[fault]).otherwise(_DELAY)
        )
        model = {
            "columns": {"time": "day"},
            "segments": segments,
            "features": FEATURES,
            "baseline": {"start": str(first), "end": str(first + timedelta(BASELINE_DAYS - 1))},
        }
        payloads = _evaluate_log(rows.with_columns(score=predict_scores(rows, data)), model)
        firing = [a for p in payloads for a in p["alerts"] if a["state"] == "firing"]
        incidents = {
            alert["incident"]
            for alert in firing
            if alert["severity"] == "critical"
            or alert.get("feature") == "dep_delay"
            or airport in json.dumps([alert["segment"], alert["reason"], alert["notes"]])
        }
        paragraphs = [part for payload in payloads for part in payload["text"].split("\n\n")]
        text = next((p for p in paragraphs if p.startswith(("CRITICAL", "WARNING"))), "")
        print(f"\n  {fault} in {airport} from {onset}, {segments=}\n{text}")
        counts["unnamed"] += not (airport in text and "dep_delay" in text)
        if len(incidents) != 1:
            print("\n".join(paragraphs))
        counts["split"] += len(incidents) != 1
    name = f"of {len(cases)} faults"
    yield Measurement(
        f"{name} whose message lacks the airport or the feature", counts["unnamed"], 0
    )
    yield Measurement(f"{name} that are not exactly one incident", counts["split"], 0)


def report_hotel(random, size, data):
    """Print the message of 2016-07-31, and `explain` for later days."""
    rows = pl.read_parquet(data / "hotel.parquet")
    model = {
        "columns": {"time": "arrival_date", "label": "is_canceled"},
        "features": ["hotel", *_HOTEL_FEATURES],
        "baseline": {"start": "2016-03-01", "end": "2016-05-31"},
    }
    for first, last in (("2016-07-01", "2016-07-31"), ("2017-03-01", "2017-05-31")):
        print(_run_command(rows, model, None, "explain", "--from", first, "--to", last))
    last = date(2016, 7, 31)
    shift = datetime.now(UTC).date() - timedelta(1) - last
    rows = rows.filter(pl.col("arrival_date") <= last).with_columns(pl.col("arrival_date") + shift)
    model["baseline"] = {
        k: str(date.fromisoformat(v) + shift) for k, v in model["baseline"].items()
    }
    print(f"  With every date {shift.days} days later:")
    for payload in _evaluate_log(rows, model):
        print("\n\n".join(payload["text"].split("\n\n")[:2]))
    return []


def _evaluate_log(rows, model):
    with Receiver() as receiver:
        _run_command(rows, model, receiver.url, "evaluate")
        return receiver.payloads


def _run_command(rows, model, webhook, *arguments):
    with TemporaryDirectory() as name:
        directory = Path(name)
        rows.write_parquet(directory / "log.parquet")
        source = {"url": "duckdb:///:memory:", "table": str(directory / "log.parquet")}
        settings = {
            "store": f"sqlite:///{directory}/store.db",
            "notify": [{"name": "hook", "webhook": webhook}] if webhook else [],
            "models": [{"name": "model", "source": source, **model}],
        }
        (directory / "rocwatch.yaml").write_text(json.dumps(settings))
        command = [sys.executable, "-m", "monitor", *arguments, "-c", directory / "rocwatch.yaml"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "slice_search_failed" not in result.stderr, result.stderr
    return result.stdout
