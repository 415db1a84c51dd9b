"""`backtest` retires a stopped version's alerts in the same run as the daemon."""

from dataclasses import replace

import polars as pl
import pytest

from tests.support.late_labels import LateLabelLog, LateLabelProject

INCUMBENT = LateLabelLog(rows=600, positive_share=0.2)
CANARY = replace(INCUMBENT, auc=0.5, countries=("BR",))
LAST_DAY = 8


@pytest.mark.parametrize(
    ("delay_days", "columns", "expected_pages"),
    [
        (0, {}, [("trigger", 2), ("resolve", 6)]),
        (2, {}, [("trigger", 4), ("resolve", 6)]),
        (4, {}, []),
        (0, {"label_time": "label_time"}, [("trigger", 2), ("resolve", 6)]),
    ],
)
def test_a_stopped_version_is_retired_three_days_after_its_last_rows(
    tmp_path, delay_days, columns, expected_pages
):
    project = LateLabelProject(
        tmp_path,
        [INCUMBENT] * 16 + [[INCUMBENT, CANARY]] * 2 + [INCUMBENT] * 5,
        today=LAST_DAY + 1,
        columns={"version": "version"} | columns,
        baseline={"first": "14d"},
        labels={"delay": f"{delay_days}d"},
    )
    project.disable_drift()
    is_canary = pl.col("country") == "BR"
    project.rows = project.rows.with_columns(
        version=pl.when(is_canary).then(2).otherwise(1),
        # No label is known before its day is due, so daily runs raise no early alert.
        label_time=pl.col("ts").dt.truncate("1d") + pl.duration(days=delay_days, hours=23),
    )
    project.write_log(LAST_DAY)
    rows = project.run_cli("backtest", "--format", "json").json
    pages = [
        (row["action"], project.get_day_index(row["sent_on"]) - 1)
        for row in rows
        if row["type"] == "page"
    ]
    assert pages == expected_pages

    message_days = {
        project.get_day_index(row["sent_on"]) - 1 for row in rows if row["type"] == "message"
    }
    daily_message_days = {day for day in range(2, 8) if project.run_after_day(day)}
    assert message_days == daily_message_days
