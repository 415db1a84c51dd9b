"""The real daemon, a real webhook and a real browser."""

import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from tests.support.project import Project
from tests.support.receiver import Receiver
from tests.support.servers import find_free_port, find_program, run_server
from tests.web.page_client import UNSAFE_VALUE

TOKEN = "planted-token-5f3a"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    project, port = Project(tmp_path_factory.mktemp("daemon"), today=6), find_free_port()
    project.append_baseline("DE", UNSAFE_VALUE)
    project.append_days(range(6))
    project.append_days(range(6), country=UNSAFE_VALUE, auc=0.6)
    log = project.directory / "daemon.log"
    with Receiver() as receiver:
        notify = [{"name": "hook", "webhook": receiver.url}]
        service = {"listen": f"127.0.0.1:{port}", "token": TOKEN, "notify": notify}
        project.update_settings(service, threshold=0.5)
        with run_server([sys.executable, "-m", "monitor", "run", "-c", project.config], port, log):
            alerts = receiver.wait_for_requests(1)[0]["alerts"]
            alert = next(alert for alert in alerts if alert["segment"] and alert["kind"] == "auc")
            yield SimpleNamespace(project=project, alert=alert, log=log, receiver=receiver)


@pytest.fixture
def page(browser):
    """Fails on a dialog, a console message such as a CSP violation, or a subresource."""
    with browser.new_context(http_credentials={"username": "me", "password": TOKEN}) as context:
        page, violations = context.new_page(), []
        page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: violations.append(message.text))
        page.on(
            "request",
            lambda request: request.is_navigation_request() or violations.append(request.url),
        )
        yield page
        assert violations == []


def test_alert_link_opens_its_segment_with_the_value_escaped(daemon, page):
    page.goto(daemon.alert["url"])
    assert page.inner_text("h1") == f"country={UNSAFE_VALUE} Critical day"
    assert page.title() == f"country={UNSAFE_VALUE} · fraud · rocwatch"
    assert page.locator("script, img").count() == 0
    assert daemon.alert["reason"] in page.inner_text("main")
    curve = page.get_by_label("ROC curve").locator("path.current")
    assert curve.evaluate("path => getComputedStyle(path).stroke") != "none"
    assert curve.bounding_box()["height"] > 200
    assert TOKEN not in page.content() + daemon.log.read_text() + str(daemon.receiver.payloads)


def test_navigation_between_days_and_segments(daemon, page):
    get_day = daemon.project.get_day
    page.goto(daemon.alert["url"])
    assert not page.get_by_text("KS statistic").is_visible()
    page.get_by_text("Operating points").click()
    assert page.get_by_text("KS statistic").is_visible()
    page.get_by_label("AUC over time").locator("rect.day").nth(1).click()
    page.wait_for_url(f"**day={get_day(1)}*")
    page.get_by_role("link", name="fraud").click()
    page.get_by_label("Day", exact=True).fill(str(get_day(3)))
    page.get_by_role("button", name="Show").click()
    page.wait_for_url(f"**day={get_day(3)}*")
    page.get_by_label("Find a segment").fill("de")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**search=de*")
    page.get_by_role("link", name="country=DE").click()
    page.wait_for_url(f"**/segment/*day={get_day(3)}")
    assert page.inner_text("h1") == "country=DE"


def test_controls_agree_with_the_page_after_going_back(daemon, page):
    get_day, base_url = daemon.project.get_day, daemon.alert["url"].partition("/segment")[0]
    page.goto(f"{base_url}/model?name=fraud&day={get_day(2)}")
    page.get_by_label("Find a segment").fill("de")
    page.get_by_label("Day", exact=True).fill(str(get_day(3)))
    page.get_by_role("button", name="Show").click()
    page.wait_for_url(f"**day={get_day(3)}*")
    page.go_back()
    assert page.get_by_label("Day", exact=True).input_value() == str(get_day(2))
    assert page.get_by_label("Find a segment").input_value() == ""


def test_pages_and_report_fit_a_phone_in_dark_mode(daemon, page):
    report = daemon.project.directory / "report.html"
    command = [sys.executable, "-m", "monitor", "report", "-c", daemon.project.config, "-o", "-"]
    report.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    base_url = daemon.alert["url"].partition("/segment")[0]
    paths = "/", "/model?name=fraud", "/alerts?name=fraud", f"/incident/{daemon.alert['id']}"
    for url in (*(base_url + path for path in paths), daemon.alert["url"], report.as_uri()):
        page.goto(url)
        page.evaluate(
            "document.querySelectorAll('details').forEach(details => details.open = true)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 18, 24)"


def test_tables_do_not_overflow_at_tablet_widths(daemon, page):
    page.goto(daemon.alert["url"])
    page.get_by_text("Operating points").click()
    overflow_script = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    for width in (768, 1024):
        page.set_viewport_size({"width": width, "height": 700})
        assert max(page.locator(".scroll").evaluate_all(overflow_script)) == 0


def test_curl_needs_the_token_to_read_an_alert_link(daemon):
    url = f"{daemon.alert['url']}&format=json"
    assert httpx.get(url, trust_env=False).status_code == 401
    for credentials in (["-u", f":{TOKEN}"], ["-H", f"Authorization: Bearer {TOKEN}"]):
        command = [find_program("curl"), "-fs", "--noproxy", "*", *credentials, url]
        body = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert daemon.alert["id"] in body
