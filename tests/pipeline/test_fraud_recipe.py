"""The manual's fraud recipe, on predictions with declines and a table of chargebacks."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from ruamel.yaml import YAML

from tests.support.late_labels import LateLabelLog, generate_rows
from tests.support.project import Project
from tests.support.shared import ROOT

HEALTHY = LateLabelLog(rows=400, positive_share=0.08)
BASELINE_DAYS, MONITORED_DAYS, CHANGED_DAYS = 28, 64, 25


def create_project(directory, warehouse, changed_log, decline_share=0.0):
    """The last days are `changed_log`, and get `decline_share` more rows with high scores."""
    project = Project(directory, today=MONITORED_DAYS)
    logs = [HEALTHY] * (BASELINE_DAYS + MONITORED_DAYS - CHANGED_DAYS)
    declined_log = LateLabelLog(
        round(HEALTHY.rows * decline_share), positive_share=1, auc=1 - 1e-12
    )
    logs += [[changed_log, declined_log]] * CHANGED_DAYS
    rows = generate_rows(logs, project.get_day(-BASELINE_DAYS), np.random.default_rng(0))
    decision = (
        pl.when(pl.col("score") > 0.75).then(pl.lit("declined")).otherwise(pl.lit("approved"))
    )
    rows = rows.with_row_index("id").with_columns(decision=decision)
    is_reported = pl.col("label_time").dt.date() < project.get_day(MONITORED_DAYS)
    chargebacks = rows.filter(is_reported, label=1, decision="approved").select(
        payment_id="id", reported_at="label_time"
    )
    warehouse.load("predictions", rows.drop("label", "label_time"))
    warehouse.load("chargebacks", pl.concat([chargebacks, chargebacks.gather_every(5)]))
    page = (ROOT / "docs" / "late-labels.md").read_text()
    recipe = YAML(typ="safe").load(re.search(r"```yaml\n(name: fraud.*?)```", page, re.S)[1])
    recipe["source"]["url"] = warehouse.url
    project.update_settings(**recipe | {"baseline": project.get_range(-BASELINE_DAYS, -1)})
    project.run_after_day(MONITORED_DAYS - 1)
    return project


@pytest.mark.parametrize("warehouse", ["sqlite", "postgresql"], indirect=True)
def test_the_first_run_alerts_on_a_recent_drop(tmp_path, warehouse):
    project = create_project(tmp_path, warehouse, replace(HEALTHY, auc=0.72))
    (alert,) = project.list_alerts("auc")
    assert (alert.severity, alert.details.early_labels) == ("critical", True)
    result = project.get_result(0)
    assert result["n_unlabelled"] > 0
    assert result["n_pos"] + result["n_neg"] + result["n_unlabelled"] == HEALTHY.rows


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_more_declines_are_no_drop(tmp_path, warehouse):
    project = create_project(tmp_path, warehouse, HEALTHY, decline_share=0.2)
    assert not any(alert.details.early_labels for alert in project.list_alerts())
    assert project.get_result(MONITORED_DAYS - 1)["n_unlabelled"] >= 0.2 * HEALTHY.rows
