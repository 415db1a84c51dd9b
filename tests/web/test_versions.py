"""The pages of a model with `columns.version`."""

import re
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa
from sklearn.metrics import roc_auc_score

from monitor.segments import MODEL_KEY_SEPARATOR, compute_series_id, make_model_key
from monitor.store.results import update_result_columns
from monitor.store.versions import save_version_days
from tests.support.project import Project
from tests.support.versions import set_version
from tests.web.page_client import (
    MODEL_PATH,
    UNSAFE_VALUE,
    PageClient,
    build_segment_path,
    extract_text,
    extract_urls,
)

CANARY = UNSAFE_VALUE + "&day=1#/%"


def enable_versions(project, **settings):
    project.source.execute("ALTER TABLE log ADD version TEXT")
    project.update_settings(columns={"version": "version"}, baseline={"first": "5d"}, **settings)


def serve_version(project, version, days, scale=1, **options):
    change = set_version(version, pl.col("score") * scale)
    project.append_days(days, change, **{"rows": 1800, "seed": scale} | options)


def build_version_path(version, day=None, **segment):
    return build_segment_path(day, model=make_model_key("fraud", version), **segment)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def released_client(request, tmp_path_factory):
    """Read-only. The NULL version serves days 0 to 7, v2 days 7 to 15, and CANARY 14 and 15."""
    url = "sqlite:///store.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    project = Project(tmp_path_factory.mktemp("released"), url, today=16)
    project.update_settings({"notify": [{"name": "hook", "webhook": "http://127.0.0.1:9/"}]})
    enable_versions(project)
    serve_version(project, None, range(8))
    serve_version(project, "v2", [7], scale=100, rows=200)
    serve_version(project, "v2", range(8, 16), scale=100)
    serve_version(project, CANARY, [14, 15], auc=0.6, rows=200)
    project.run_after_day(15)
    with PageClient(project) as client:
        yield client


def test_every_link_works_and_no_page_shows_a_model_key(released_client):
    pages = released_client.crawl_pages(max_pages=10)
    for url in extract_urls(released_client.get_html(MODEL_PATH)):
        if "version=" in url:
            pages |= released_client.crawl_pages(url, max_pages=2)
    pages["versions"] = released_client.get_html("/versions?name=fraud")
    report_path = released_client.project.directory / "report.html"
    assert released_client.project.run_cli("report", "-o", report_path).status == 0
    pages["report"] = report_path.read_text()
    assert sum("version=" in path for path in pages) >= 3
    for path, markup in pages.items():
        assert not re.search(rf"{MODEL_KEY_SEPARATOR}|%1F|\\x1f|<script", markup), path
        if path.startswith("/"):
            assert "x1f" not in str(released_client.get_json(path))
    anchors = {url[1:] for url in extract_urls(pages["report"])} - {""}
    assert anchors <= set(re.findall(r'id="([^"]+)"', pages["report"]))
    assert "Tested against" in pages["report"]


def test_fleet_page_describes_the_version_that_serves_most(released_client):
    (card,) = released_client.get_json("/")["models"]
    assert (card["name"], card["model_version"], card["state"]) == ("fraud", "v2", "critical")
    assert [point["model_version"] for point in card["trend"]] == [""] * 8 + ["v2"] * 8
    assert {alert["model_version"] for alert in card["alerts"]} == {CANARY}
    assert f"Serving: v2 on 90%, {CANARY} on 10% of rows" in released_client.get_text("/")


def test_versions_are_compared_side_by_side(released_client):
    rows = released_client.get_json(MODEL_PATH)["versions"]
    assert [(row["model_version"], row["day_count"], row["share"]) for row in rows] == [
        ("v2", 9, 0.9),
        (CANARY, 2, 0.1),
        ("", 8, 0),
    ]
    assert [row["baseline"]["inherited_from"] for row in rows] == [None, "v2", None]
    assert [row["open_alerts"]["critical"] > 0 for row in rows] == [False, True, False]
    engine = sa.create_engine(released_client.project.source.url)
    log = pl.read_database("SELECT * FROM log", engine, infer_schema_length=None)
    engine.dispose()
    for row in rows:
        own, metrics = (
            log.filter(pl.col("version").fill_null("") == row["model_version"]),
            row["metrics"],
        )
        for name, max_fpr in (("auc", None), ("partial_auc", 0.05)):
            expected = roc_auc_score(own["label"], own["score"], max_fpr=max_fpr)
            assert metrics[name] == pytest.approx(expected, abs=0.005)
            assert metrics[f"{name}_ci_low"] < expected < metrics[f"{name}_ci_high"]
    markup = released_client.get_html(MODEL_PATH)
    assert len(re.findall(r'<path class="palette-\d"', markup)) == 3
    assert "Baseline of v2" in extract_text(markup)


def test_history_runs_across_versions_and_marks_the_change(released_client):
    get_day = released_client.project.get_day
    view = released_client.get_json(build_version_path("v2", country="DE"))
    main_points = [point for point in view["history"] if point["main"]]
    assert [point["day"] for point in main_points] == [str(get_day(index)) for index in range(16)]
    other_versions = [point["model_version"] for point in view["history"] if not point["main"]]
    assert other_versions == ["v2", CANARY, CANARY]
    assert [change["day"] for change in view["version_changes"]] == [str(get_day(8))]
    assert "version v2 replaced NULL" in released_client.get_text(MODEL_PATH)


def test_a_day_resolves_to_a_version_that_served_on_it(released_client):
    day = released_client.project.get_day(3)
    for path in (
        f"{MODEL_PATH}&day={day}",
        f"{MODEL_PATH}&day={day}&version=v2",
        build_version_path("v2", day),
    ):
        assert released_client.get_json(path)["model_version"] == ""
    assert f"Version v2 did not serve on {day}" in released_client.get_text(path)
    view = released_client.get_json(f"{MODEL_PATH}&version=")
    assert (view["model_version"], view["day"]) == ("", str(day + timedelta(days=4)))
    assert view["next_day"] == str(day + timedelta(days=5))
    assert 'name="version" value=""' in released_client.get_html(f"{MODEL_PATH}&version=")
    for query in ("fraud&version=v9", "fraud&version=%00", "fraud%1Fv2"):
        released_client.get_html(f"/model?name={query}", 404)


def test_canary_alert_links_to_its_own_result_and_inherited_baseline(released_client):
    alerts = released_client.project.list_messages()[0]["alerts"]
    alert = next(alert for alert in alerts if alert["kind"] == "auc")
    view = released_client.get_json(alert["url"])
    assert view["result"]["model_version"] == CANARY
    assert view["result"]["auc"] == pytest.approx(0.6, abs=0.02)
    assert alert["id"] in [item["id"] for item in view["alerts"]]
    assert "Baseline of version v2" in released_client.get_text(alert["url"])
    assert released_client.get_json(f"/incident/{alert['id']}")["alerts"][0]["segment"] == {}


def test_worse_version_is_held_back_until_it_is_accepted(project, client):
    enable_versions(project, segments=[])
    serve_version(project, "v1", range(6))
    serve_version(project, "v2", range(6, 13), auc=0.75)
    client.run_after_day(12)
    assert "This version is held back as worse" in client.get_text("/")
    assert "Held back as worse" in client.get_text("/versions?name=fraud")
    assert project.run_cli("baseline", "--accept").status == 0
    assert "eld back" not in client.get_text(MODEL_PATH)


def test_alert_about_all_versions_links_to_the_last_version_that_served(project, client):
    enable_versions(project, segments=[])
    serve_version(project, "v1", range(8))
    client.run_after_day(7)
    text = client.get_text(client.run_after_day(12)["no_data"])
    assert "no rows of any version" in text
    assert f"The nearest day with rows: {project.get_day(7)}" in text
    assert "AUC over time" in text
    assert not client.get_json("/")["models"][0]["overdue"]
    project.update_settings(name="other")
    assert client.get_json(MODEL_PATH)["model_version"] == "v1"


def test_late_alert_of_a_replaced_version_is_not_shown_as_past(project, client):
    enable_versions(project, segments=[], labels={"delay": "10d"})
    serve_version(project, "v1", range(6))
    serve_version(project, "v1", [6, 7], auc=0.6)
    serve_version(project, "v1", range(8, 16))
    serve_version(project, "v2", [16, 17])
    project.update_days(range(8, 18), "UPDATE log SET label = NULL WHERE")
    view = client.get_json(client.run_after_day(17)["auc"])
    assert (view["model_version"], view["alerts_on"]) == ("v1", None)
    assert view["history"][-1]["day"] == str(project.get_day(17))
    versions = client.get_json(MODEL_PATH)["versions"]
    assert [(row["model_version"], bool(row["metrics"])) for row in versions] == [
        ("v2", False),
        ("v1", True),
    ]
    assert "baseline 0.900 waiting for labels" in client.get_text("/")
    key = make_model_key("fraud", "v2")
    estimate = {
        "day": project.get_day(17),
        "series_id": compute_series_id(key, {}),
        "estimated_auc": 0.88,
    }
    with client.store.write() as connection:
        update_result_columns(connection, key, pl.DataFrame([estimate]))
    assert "Estimated AUC ≈0.880" in client.get_text("/")


def test_hundreds_of_versions_are_paginated_with_a_bounded_number_of_queries(project, client):
    enable_versions(project, segments=[])
    serve_version(project, "v300", [0])
    client.run_after_day(0)
    rows = [(project.get_day(index - 300), f"v{index}", 900) for index in range(300)]
    with client.store.write() as connection:
        counts = pl.DataFrame(rows, ["day", "version", "rows"], orient="row")
        save_version_days(connection, "fraud", counts)
    statements = []
    sa.event.listen(client.store.engine, "before_cursor_execute", lambda *a: statements.append(a))
    assert "6 of 301 versions" in client.get_text(MODEL_PATH)
    assert len(statements) < 100
    view = client.get_json(f"{MODEL_PATH}&version=v100")
    assert "v100" in [row["model_version"] for row in view["versions"]]
    last_page = client.get_json("/versions?name=fraud&page=51")
    assert [row["model_version"] for row in last_page["versions"]] == ["v0"]


def test_first_days_baseline_is_described_before_and_after_its_labels(project, client):
    project.update_settings(baseline={"first": "5d"}, labels={"delay": "10d"})
    assert project.run_cli("migrate").status == 0
    assert "Baseline from the first 5 days, pending" in client.get_text("/")
    project.append_days(range(7), lambda rows: rows.with_columns(label=pl.lit(None, pl.Int64)))
    client.run_after_day(6)
    text = client.get_text("/")
    assert f"Baseline {project.get_day(0)} to {project.get_day(4)}, waiting for labels" in text
    assert f"7 days waiting for labels: {project.get_day(0)} to {project.get_day(6)}" in text


def test_small_sample_follows_the_override_of_its_segment(project, client):
    overrides = [{"segment": {"country": "FR"}, "min_class_count": 550}]
    enable_versions(project, alerts={"overrides": overrides})
    serve_version(project, "v1", range(6))
    serve_version(project, "v1", range(6), country="FR", auc=0.85)
    client.run_after_day(5)
    rows = client.get_json(MODEL_PATH)["segments"]
    assert [(row["name"], row["small_sample"]) for row in rows][-1] == ("country=FR", True)
    assert sum(row["p_value"] is None for row in rows) == 1
    assert "With under 550 rows" in client.get_text(build_version_path("v1", country="FR"))
