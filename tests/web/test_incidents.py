"""Incidents, past days and excluded days on the pages and in the report."""

import re
from dataclasses import replace
from urllib.parse import quote

import pytest

from monitor.detection.alert_state import compute_incident_id
from monitor.detection.types import CloseReason, Comment
from monitor.store.exclusions import Exclusion, add_exclusion
from tests.support.alerts import build_alert, store_alerts
from tests.support.project import Project
from tests.web.page_client import (
    MODEL_PATH,
    UNSAFE_VALUE,
    PageClient,
    build_segment_path,
    extract_text,
    extract_urls,
)

CITIES = "Washington, D.C.", "Москва", "Diyarbak\u0131r", None
LATEST_REASON = "The reason of the latest day."


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def client(request, tmp_path_factory):
    """Read-only. Healthy days 0 to 9 with stored alerts, and day 1 excluded.

    Incident `big` opens on day 2, turns critical on day 6 and worsens on day 8.
    """
    url = "sqlite:///store.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    project = Project(tmp_path_factory.mktemp("incidents"), url, today=10)
    # The countries that join on day 0 would raise a volume alert.
    project.update_settings(alerts={"disable": ["volume"]})
    project.append_baseline("DE", rows=200)
    for country in ("DE", *CITIES):
        project.append_days(range(10), country=country, rows=200)
    get_day = project.get_day
    with PageClient(project) as client:
        client.run_after_day(9)

        def build_member(alert_id, country, incident, opened, severity="warning", **changes):
            alert = build_alert(
                alert_id, {"country": country}, severity, day=str(get_day(9)), reason=LATEST_REASON
            )
            return replace(alert, incident=incident, opened=get_day(opened), **changes)

        ack = {"acknowledged": client.now, "comments": (Comment(client.now, "ack", UNSAFE_VALUE),)}
        dates = {"critical_since": get_day(6), "worsened_on": get_day(8)}
        closing = {"closed": get_day(5), "close_reason": CloseReason.EXPIRED}
        store_alerts(
            client.store,
            build_member("de", "DE", "big", 2, "critical", **dates, **ack),
            *(build_member(f"c{n}", f"c{n}", "big", 7, "critical", **ack) for n in range(25)),
            build_member("other", "Москва", "small", 9),
            build_member("old", None, "over", 3, **closing),
        )
        with client.store.write() as connection:
            exclusion = Exclusion("x1", "fraud", get_day(1), get_day(1), UNSAFE_VALUE, client.now)
            add_exclusion(connection, exclusion)
        yield client


def test_incident_page_has_its_dates_acknowledgement_notes_and_alerts(client):
    get_day, text = client.project.get_day, client.get_text("/incident/big")
    for expected in (
        f"Opened {get_day(2)} 26 open alerts",
        f"Critical since {get_day(6)}",
        f"Last worsened {get_day(8)}",
        "Acknowledged Yes",
    ):
        assert expected in text
    assert "<script" not in client.get_html("/incident/big")
    incident = client.get_json("/incident/big")["incident"]
    assert [comment["text"] for comment in incident["comments"]] == [UNSAFE_VALUE]
    assert len(incident["alerts"]) == 26


def test_incident_link_survives_closing_and_joining_another_incident(client):
    assert f"closed on {client.project.get_day(5)}" in client.get_text("/incident/over")
    for identifier in ("de", compute_incident_id("de", client.project.get_day(2))):
        assert client.get_json(f"/incident/{identifier}")["incident"]["id"] == "big"
    for identifier in ("unknown", "%00"):
        assert "no incident with that id" in client.get_text(f"/incident/{identifier}", 404)


def test_a_large_incident_does_not_hide_another(client):
    for view in (client.get_json("/")["models"][0], client.get_json(MODEL_PATH)):
        summaries = [(item["id"], item["alert_count"]) for item in view["incidents"]]
        assert summaries == [("big", 26), ("small", 1)]
    for path in ("/", MODEL_PATH):
        assert {"/incident/big", "/incident/small"} <= extract_urls(client.get_html(path))


def test_link_to_more_alerts_leads_to_all(client, monkeypatch):
    for path in ("/", MODEL_PATH):
        url = re.search(r'href="([^"]*)">And \d+ more', client.get_html(path))[1]
        assert client.get_text(url).count(LATEST_REASON) == 27
    monkeypatch.setattr("monitor.web.views.alert_lists._PAGE_SIZE", 20)
    assert f"{url}&page=2" in extract_urls(client.get_html(url))
    pages = [client.get_json(f"{url}&page={page}")["alerts"] for page in (1, 2)]
    assert len({alert["id"] for page in pages for alert in page}) == 27


def test_past_day_has_the_severity_and_reason_of_that_day(client):
    project = client.project
    day, auc = project.get_day(5), project.get_result(5, country="DE")["auc"]
    for path in (f"{MODEL_PATH}&day={day}", build_segment_path(day, country="DE")):
        (incident,) = client.get_json(path)["incidents"]
        for item in (incident, *incident["alerts"]):
            later_fields = item["critical_since"], item["worsened_on"], item["acknowledged"]
            assert (item["severity"], later_fields) == ("warning", (None, None, None))
            assert item["comments"] == []
        markup = client.get_html(path)
        assert LATEST_REASON not in markup
        assert f"On {day}, AUC was {auc:.3f}" in extract_text(markup)
        assert "This is a past day" in markup
        assert path.replace(str(day), str(project.get_day(9))) in extract_urls(markup)
    for index, badge in ((0, "No alerts"), (5, "Warning"), (6, "Critical")):
        assert f"fraud {badge} Baseline" in client.get_text(
            f"{MODEL_PATH}&day={project.get_day(index)}"
        )
    assert "past day" not in client.get_text(MODEL_PATH)


def test_each_date_link_opens_the_day_that_it_shows(client):
    markup = client.get_html(build_segment_path(country=None)) + client.get_html("/incident/big")
    links = re.findall(r'day=([\d-]+)"><time>(.*?)</time>', markup)
    assert {str(client.project.get_day(index)) for index in (2, 3, 5, 6)} <= dict(links).keys()
    assert all(target == shown for target, shown in links)


def test_excluded_day_is_marked_with_its_reason(client):
    day = client.project.get_day(1)
    notice = f"{day} is excluded from baselines and alerts: {UNSAFE_VALUE}"
    for path in (f"{MODEL_PATH}&day={day}", build_segment_path(day)):
        assert notice in client.get_text(path)
        assert client.get_json(path)["day_exclusions"][0]["reason"] == UNSAFE_VALUE
        assert "<script" not in client.get_html(path)
    markup = client.get_html(build_segment_path())
    assert '<rect class="excluded" x="10.0%" width="10.0%"' in markup
    assert "is excluded" not in markup


def test_report_dates_every_section_and_shows_incidents(client, tmp_path):
    day, path = client.project.get_day(6), tmp_path / "report.html"
    assert client.project.run_cli("report", "-o", path, "--day", day).status == 0
    markup = path.read_text()
    text = extract_text(markup)
    assert f"Incident big 1 open alert · opened {client.project.get_day(2)}" in text
    assert f"The present state. The sections below show {day}." in text
    assert "Excluded days 1 range" in text
    summaries = re.findall(r'"segment-details".*?</summary>', markup, re.S)
    assert len(summaries) == 6
    assert all(str(day) in summary for summary in summaries)


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ("country=NULL", None),
        ('country="Washington, D.C."', CITIES[0]),
        ("COUNTRY=washington, d.c.", CITIES[0]),
        ("москва", CITIES[1]),
        ("DIYARBAKIR", CITIES[2]),
    ],
)
def test_search_matches_a_displayed_name_in_any_case(client, search, expected):
    path = f"{MODEL_PATH}&search={quote(search)}"
    assert [row["segment"] for row in client.get_json(path)["segments"]] == [{"country": expected}]
    assert f'day={client.project.get_day(9)}">Clear</a>' in client.get_html(path)
