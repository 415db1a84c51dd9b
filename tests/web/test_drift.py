"""The drift charts and the root-cause finding."""

import html
import re

import polars as pl
import pytest

from monitor.segments import compute_series_id
from tests.support.project import Project
from tests.support.slice_logs import FEATURES, LARGE_ON_IOS, generate_log
from tests.web.page_client import (
    MODEL_PATH,
    UNSAFE_VALUE,
    PageClient,
    build_segment_path,
    extract_text,
    extract_urls,
)

IS_BRAZIL = pl.col("country") == "BR"


def load_rows(project, rows, **settings):
    project.source.load("rows", rows)
    service = {"notify": [{"name": "hook", "webhook": "http://127.0.0.1:9/"}]}
    project.update_settings(
        service, source={"url": project.source.url, "table": "rows"}, **settings
    )


def list_headings(markup):
    return [extract_text(text) for text in re.findall(r"<h2>([^<]*)", markup)]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def drifted_client(request, tmp_path_factory):
    """Read-only. On days 8 and 9, `amount` is NULL in BR, and US has lost its rows."""
    url = "sqlite:///store.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    project = Project(tmp_path_factory.mktemp("drifted"), url, today=10)
    rows = generate_log(range(-14, 10), day_zero=project.day_zero, row_count=1500)
    is_late = pl.col("ts") >= str(project.get_day(8))
    rows = rows.filter(~is_late | (pl.col("country") != "US")).with_columns(
        amount=pl.when(~(is_late & IS_BRAZIL)).then("amount"),
        device=pl.col("device").replace("tv", UNSAFE_VALUE),
    )
    load_rows(project, rows, features=FEATURES, labels={"delay": "5d"})
    project.run_after_day(9)
    with PageClient(project) as client:
        yield client


def get_alert_url(client, kind):
    alerts = (alert for message in client.project.list_messages() for alert in message["alerts"])
    return next(alert["url"] for alert in alerts if alert["kind"] == kind and alert["segment"])


def test_feature_alert_links_to_the_histogram_of_its_feature(drifted_client):
    url = get_alert_url(drifted_client, "feature_drift")
    markup, (feature,) = (
        drifted_client.get_html(url),
        drifted_client.get_json(url)["drift"]["features"],
    )
    assert list_headings(markup)[:2] == ["amount", "Drift by feature and day"]
    assert "Feature drift of amount" in extract_text(markup)
    assert feature["segment"] == {"country": "BR"}
    assert feature["histogram"][-1] == {"bin": "NULL", "share": 1, "baseline_share": 0}
    (alert,) = drifted_client.project.list_alerts("feature_drift", country="BR")
    assert f"{url[url.index('/segment') :]}&feature=amount#drift" in extract_urls(
        drifted_client.get_html(f"/incident/{alert.id}")
    )


def test_volume_alert_of_a_vanished_segment_links_to_its_volume(drifted_client):
    url = get_alert_url(drifted_client, "volume")
    assert list_headings(drifted_client.get_html(url))[0] == "Volume"
    (alert,) = drifted_client.project.list_alerts("volume", country="US")
    assert list_headings(drifted_client.get_html(f"/incident/{alert.id}"))[0] == "Volume"
    point = drifted_client.get_json(url)["drift"]["volume"][-1]
    assert point["row_count"] == 0
    assert point["expected_row_count"] == pytest.approx(500, rel=0.15)


def test_model_page_shows_the_latest_drift_while_labels_are_late(drifted_client):
    view, get_day = drifted_client.get_json(MODEL_PATH), drifted_client.project.get_day
    drift = view["drift"]
    assert (view["day"], drift["day"]) == (str(get_day(4)), str(get_day(9)))
    assert sum(item["share"] for item in drift["score"]["histogram"]) == pytest.approx(1, abs=0.01)
    assert next(iter(drift["feature_histories"])) == "amount"
    assert drift["feature_histories"].keys() == set(FEATURES)
    cell_url = f"/segment/{compute_series_id('fraud', {'country': 'BR'})}?day={get_day(9)}"
    assert f"{cell_url}&feature=amount#drift" in extract_urls(drifted_client.get_html(MODEL_PATH))
    assert drifted_client.get_json(f"{MODEL_PATH}&day={get_day(2)}")["drift"]["day"] == str(
        get_day(2)
    )


def test_feature_parameter_selects_a_histogram_whose_values_stay_text(drifted_client):
    markup = drifted_client.get_html(f"{build_segment_path()}?feature=device")
    assert "<script" not in markup
    assert UNSAFE_VALUE[:30] in extract_text(markup)
    assert drifted_client.get_json(f"{build_segment_path()}?feature=%00")["drift"]["features"] == []


def test_report_has_the_drift_charts(drifted_client, tmp_path):
    assert drifted_client.project.run_cli("report", "-o", tmp_path / "report.html").status == 0
    markup = (tmp_path / "report.html").read_text()
    assert {"Score distribution", "Volume", "Drift by feature and day"} <= set(
        list_headings(markup)
    )
    assert all(url.startswith("#") for url in extract_urls(markup))


def test_model_without_features_has_scores_and_volume_but_no_heat_map(degraded_client):
    for path in (MODEL_PATH, build_segment_path(country="DE")):
        headings = list_headings(degraded_client.get_html(path))
        assert {"Score distribution", "Volume"} <= set(headings)
        assert "Drift by feature and day" not in headings


def test_scores_are_those_of_the_version_and_volume_that_of_all(project, client):
    rows = generate_log(range(20), day_zero=project.day_zero)
    is_new = (pl.col("ts") >= str(project.get_day(10))) & IS_BRAZIL
    rows = rows.with_columns(version=pl.when(is_new).then(pl.lit("v2")).otherwise(pl.lit("v1")))
    load_rows(project, rows, columns={"version": "version"}, baseline={"first": "7d"}, segments=[])
    client.run_after_day(19)
    drift = client.get_json(f"{MODEL_PATH}&version=v2")["drift"]
    assert drift["score"]["model_version"] == "v2"
    assert drift["score"]["row_count"] < 400
    assert drift["volume"][-1]["row_count"] == 800


def test_finding_and_its_predicate_are_on_the_alert_and_incident_pages(project, client):
    healthy = generate_log(range(-14, 3), day_zero=project.day_zero)
    broken = generate_log(range(3, 6), LARGE_ON_IOS, day_zero=project.day_zero)
    load_rows(project, pl.concat([healthy, broken]), features=FEATURES)
    client.run_after_day(5)
    (alert,) = project.list_alerts("auc")
    found = alert.finding["slices"][0]
    for path in (build_segment_path(alert.details.day), f"/incident/{alert.incident}"):
        markup = client.get_html(path)
        assert html.unescape(markup).count(f">{found['sql']}</code>") == 1
        assert extract_text(markup).count("Estimated first day") == 1
    assert f"{found['description']} {found['row_share']:.0%}" in extract_text(markup)
    assert "Slice:" in " ".join(alert.notes) and "Slice:" not in extract_text(markup)
    assert client.get_json(path)["finding"] == alert.finding
    assert (
        found["description"]
        not in client.get_text(build_segment_path(project.get_day(2))).split("Other alerts")[0]
    )


def test_overall_score_history_marks_the_alert_of_a_segment(project, client):
    project.append_baseline("DE", "FR", "US")
    for seed, country in enumerate(["DE", "FR"]):
        project.append_days(range(2), country=country, seed=seed)
    project.append_days(range(2), lambda rows: rows.with_columns(score=0.5), country="US")
    client.run_after_day(1)
    assert project.list_alerts("score_drift", country="US")
    *earlier_points, last_point = client.get_json(MODEL_PATH)["drift"]["score_history"]
    assert last_point["segment_alert"]["name"] == "country=US"
    assert earlier_points[0]["segment_alert"] is None
