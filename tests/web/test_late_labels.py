"""The pages while days wait for labels."""

from dataclasses import replace

import polars as pl
import pytest

from monitor.detection.types import CloseReason
from monitor.segments import compute_series_id
from monitor.store.results import update_result_columns
from tests.support.alerts import build_alert, store_alerts
from tests.support.project import Project
from tests.web.page_client import MODEL_PATH, PageClient, build_segment_path


def keep_misranked_labels(rows):
    """Keep the labels of the lowest-scoring positives and the highest-scoring negatives."""
    rank = pl.col("score").rank().over("label")
    is_known = pl.when(pl.col("label") == 1).then(rank <= 5).otherwise(rank > 275)
    return rows.with_columns(label=pl.when(is_known).then("label"))


@pytest.fixture(scope="module")
def waiting_client(tmp_path_factory):
    """Days 0 to 4 have their labels. Days 5 to 24 wait, and their labels so far give AUC 0."""
    project = Project(tmp_path_factory.mktemp("waiting"), today=25)
    project.update_settings(labels={"delay": "20d"})
    project.append_baseline("DE", "FR")
    for seed, country in enumerate(["DE", "FR"]):
        project.append_days(range(5), country=country, seed=seed)
    project.append_days(range(5, 25), keep_misranked_labels)
    no_labels = pl.lit(None, pl.Int64).alias("label")
    project.append_days(range(5, 25), lambda rows: rows.with_columns(no_labels), country="FR")
    project.run_after_day(24)
    with PageClient(project) as client:
        yield client


def set_estimate(client, day_index, segment, auc, is_unreliable=False):
    row = {
        "day": client.project.get_day(day_index),
        "series_id": compute_series_id("fraud", segment),
        "estimated_auc": auc,
        "estimated_auc_ci_low": auc - 0.02,
        "estimated_auc_ci_high": auc + 0.02,
        "estimate_unreliable": is_unreliable,
    }
    with client.store.write() as connection:
        update_result_columns(connection, "fraud", pl.DataFrame([row]))


def test_history_continues_with_estimates_up_to_the_latest_day(waiting_client):
    project, path = waiting_client.project, build_segment_path(country="DE")
    view = waiting_client.get_json(f"{path}?days=30")
    assert view["day"] == str(project.get_day(4))
    assert [point["auc"] is None for point in view["history"]] == [False] * 5 + [True] * 20
    assert (
        view["history"][-1]["estimated_auc"]
        == project.get_result(24, country="DE")["estimated_auc"]
    )
    for page in (path, MODEL_PATH):
        markup = waiting_client.get_html(page)
        assert '<path class="estimate"' in markup
        assert '<path class="confidence-band estimated"' in markup
    assert f"complete labels is {project.get_day(4)}" in waiting_client.get_text(path)
    assert "latest day ≈0." in waiting_client.get_text("/")


def test_auc_of_incomplete_labels_is_not_shown_or_ranked(waiting_client):
    day = waiting_client.project.get_day(20)
    assert waiting_client.project.get_result(20, country="DE")["auc"] == 0
    for segment, auc in (({"country": "FR"}, 0.8), ({}, 0.85), ({"country": "DE"}, 0.9)):
        set_estimate(waiting_client, 20, segment, auc)
    rows = waiting_client.get_json(f"{MODEL_PATH}&day={day}")["segments"]
    assert [row["name"] for row in rows] == ["country=FR", "overall", "country=DE"]
    for path in (f"{MODEL_PATH}&day={day}", build_segment_path(day, country="DE")):
        text = waiting_client.get_text(path)
        assert "≈0.900" in text
        assert " 0.000 " not in text
        assert "ROC curve" not in text


def test_unreliable_estimate_is_marked(waiting_client):
    path = build_segment_path(waiting_client.project.get_day(22), country="FR")
    assert "nreliable" not in waiting_client.get_text(path)
    set_estimate(waiting_client, 22, {"country": "FR"}, 0.88, is_unreliable=True)
    assert "The estimate is unreliable" in waiting_client.get_text(path)
    assert '<path class="estimate unreliable"' in waiting_client.get_html(path)


def test_alert_on_early_labels_says_so_and_can_be_withdrawn(project, client):
    project.append_baseline()
    project.append_days([0])
    client.run_after_day(0)
    alert = build_alert("early", {"country": "DE"})
    alert = replace(alert, details=replace(alert.details, early_labels=True))
    store_alerts(client.store, alert)
    for path in ("/", MODEL_PATH, "/incident/early"):
        assert "Early labels" in client.get_text(path)
    store_alerts(client.store, alert.close(alert.opened, CloseReason.WITHDRAWN))
    text = client.get_text("/incident/early")
    assert f"withdrawn on {alert.opened}" in text
    assert "did not confirm it" in text


def test_labelled_day_links_to_the_estimates_of_the_latest_day(waiting_client):
    hint = f"see the estimates for {waiting_client.project.get_day(24)}"
    assert hint in waiting_client.get_text(MODEL_PATH)
    assert hint not in waiting_client.get_text(
        f"{MODEL_PATH}&day={waiting_client.project.get_day(2)}"
    )
