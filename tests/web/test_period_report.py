"""`report --period`: its content, its escaping, and its layout in a real browser."""

import re
from datetime import date

import polars as pl
import pytest

from tests.support.file_project import FileProject, generate_log
from tests.web.page_client import UNSAFE_VALUE

NOTE = "Retraining <b>approved</b>"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """AUC drops in March, and the incident has a note."""
    rows = generate_log().with_columns(pl.col("country").replace("FR", UNSAFE_VALUE))
    project = FileProject(tmp_path_factory.mktemp("report"), rows).evaluate_days()
    alerts = project.run_cli("alerts", "--format", "json").json
    critical = next(alert for alert in alerts if alert["severity"] == "critical")
    assert project.run_cli("alerts", "ack", critical["incident"], "--note", NOTE).status == 0
    days = "--from", "2024-02-05", "--to", "2024-02-06"
    assert project.run_cli("exclude", "add", *days, "--reason", "Label outage").status == 0
    return project


def render_report(project, *arguments):
    path = project.directory / "report.html"
    result = project.run_cli("report", "-o", path, "--period", *arguments)
    assert result.status == 0, result.err
    return path.read_text("utf-8")


def test_shows_the_summary_and_fits_a_printed_page(reported, browser):
    path = reported.directory / "report.html"
    assert reported.run_cli("report", "--period", "month", "-o", path).status == 0
    with browser.new_context(viewport={"width": 695, "height": 1000}) as context:
        page, violations = context.new_page(), []
        page.on("console", lambda message: violations.append(message.text))
        page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url == path.as_uri() or violations.append(request)
        )
        page.emulate_media(media="print")
        page.goto(path.as_uri())
        text = page.inner_text("main")
        assert violations == []
        assert page.inner_text("h1") == "fraud, 2024-03"
        for row in reported.get_summary():
            assert f"{row['auc']:.3f}" in text
        for expected in (NOTE, UNSAFE_VALUE, "Label outage", "2 days excluded", "below"):
            assert expected in text
        legend = page.locator(".card", has_text="ROC curves").first.locator("figcaption span")
        assert legend.all_inner_texts() == ["Baseline", "2024-01", "2024-02", "2024-03"]
        for table in page.locator("table").all():
            box = table.bounding_box()
            assert box["x"] + box["width"] <= 695


def test_day_chooses_the_period_and_limits_the_incidents(reported):
    html = render_report(reported, "week", "--day", "2024-01-24", "--stored-only")
    assert "<h1>fraud, 2024-W04</h1>" in html
    assert "from daily curves" in html
    assert "Retraining" not in html


def test_the_subject_is_the_last_period_that_has_its_labels(reported):
    delay = (date.today() - date(2024, 3, 15)).days
    reported.update_settings(labels={"delay": f"{delay}d"})
    html = render_report(reported, "month")
    reported.update_settings(labels={})
    assert "<h1>fraud, 2024-02</h1>" in html
    assert "days waiting for labels" in html
    assert "Retraining" in html


def test_classes_and_periods_without_rows(tmp_path):
    rows = generate_log(100).filter(pl.col("ts").dt.month() != 2)
    columns = {"classes": {"0": "other", "1": "score"}}
    project = FileProject(tmp_path, rows.with_columns(other=-pl.col("score")), columns=columns)
    html = render_report(project.evaluate_days(), "month")
    assert re.findall("<h2>ROC curves, (.*?)</h2>", html) == ["class 0", "class 1"]
    assert "No rows" in html


def test_errors(reported):
    assert reported.run_cli("report", "--from", "2024-02-01").status == 2
    result = reported.run_cli("report", "--period", "month", "--to", "2023-06-30")
    assert result.status == 1
    assert "No results" in result.err
