"""The `demo` command."""

import re
import sqlite3
from contextlib import closing
from datetime import date

from monitor.config.calendar import DAY
from monitor.onboarding.demo_data import extend_log
from tests.support.project import run_cli


def test_demo_has_one_incident_per_model_and_is_repeatable(tmp_path):
    def list_alerts():
        rows = run_cli("alerts", "-c", tmp_path / "rocwatch.yaml", "--format", "json").json
        keys = "model", "model_version", "incident", "id", "severity", "opened", "closed"
        return [tuple(row[key] for key in keys) for row in rows]

    first, alerts = run_cli("demo", "--once", "--dir", tmp_path), list_alerts()
    second = run_cli("demo", "--once", "--dir", tmp_path)
    assert (first.status, second.status, list_alerts()) == (0, 0, alerts)
    assert "synthetic" in first.out and len(first.out.splitlines()) <= 24
    events = re.findall(r"^  (\d{4}-\d\d-\d\d)  (.*)", first.out, re.MULTILINE)
    fault, drift, drop, complete, canary, canary_drop = (
        (date.fromisoformat(day), text) for day, text in events
    )
    assert drift[0] == fault[0] + DAY
    assert re.match("CRITICAL: feature drift. amount is NULL .* in country=BR", drift[1])
    assert drop[1].startswith("CRITICAL: AUC drop in country=BR") and "early labels" in first.out
    assert drop[0] < complete[0] - 14 * DAY
    assert canary_drop[0] == canary[0] + DAY
    assert canary_drop[1].startswith("CRITICAL: AUC drop of version v3. Latest test: ")
    incidents = {alert[:3] for alert in alerts}
    assert sorted(incident[:2] for incident in incidents) == [("fraud", None), ("spam", "v3")]


def test_the_log_of_an_earlier_release_is_extended(tmp_path):
    path, first_day = tmp_path / "predictions.db", date(2026, 1, 1)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(
            "CREATE TABLE predictions (ts, country, device, score, score_next, label)"
        )
        for day_count in (1, 3):
            extend_log(path, first_day, first_day + DAY * (day_count - 1))
            summary = "SELECT count(DISTINCT date(ts)), max(label) FROM predictions"
            assert connection.execute(summary).fetchall() == [(day_count, 1)]


def test_demo_does_not_overwrite_existing_files(tmp_path):
    (tmp_path / "rocwatch.yaml").write_text("existing")
    assert run_cli("demo", "--once", "--dir", tmp_path).status == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("rocwatch.yaml", "existing")
    ]
