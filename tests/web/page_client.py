"""Requests a project's pages through Flask's test client."""

import html
import re
from datetime import UTC, datetime, time

from monitor.segments import compute_series_id
from monitor.store.database import Store
from monitor.web.app import create_app, create_pages_blueprint
from tests.support.strict_json import parse_strict_json

# A segment value that runs a script or a template unless it is escaped.
UNSAFE_VALUE = (
    "\"'></title></svg><script>document.title=1</script><img src=x onerror=alert(1)>{{7*7}}"
)
MODEL_PATH = "/model?name=fraud"


def extract_text(markup):
    """Return the visible text of `markup` on one line."""
    block_markup = re.sub(r"<style>.*?</style>|</?(?:time|a|b)\b[^>]*>", "", markup, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", block_markup)).split())


def extract_urls(markup):
    """Return the URLs of the links, resources and forms in `markup`, except data URLs."""
    urls = re.findall(r'(?:href|src|action)="([^"]*)"', markup)
    return {html.unescape(url) for url in urls if not url.startswith("data:")}


def build_segment_path(day=None, class_name=None, model="fraud", **segment):
    path = f"/segment/{compute_series_id(model, segment, class_name)}"
    return f"{path}?day={day}" if day else path


class PageClient:
    """Each `get_` method asserts that the response has `status`."""

    def __init__(self, project):
        self.project, self.now = project, datetime.now(UTC)
        self.store = Store(project.settings.store)
        pages = create_pages_blueprint(self.store, lambda: project.settings, lambda: self.now)
        app = create_app(lambda: b"", lambda: None, lambda: None, pages, lambda: project.settings)
        self.http = app.test_client()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def run_after_day(self, day_index):
        """Run the project, and set the clock an hour later. Return the alerts' URLs by kind."""
        messages = self.project.run_after_day(day_index)
        self.now = datetime.combine(self.project.get_day(day_index + 1), time(7), UTC)
        return {alert["kind"]: alert["url"] for message in messages for alert in message["alerts"]}

    def get_html(self, path, status=200, **headers):
        response = self.http.get(path, headers=headers)
        assert response.status_code == status, extract_text(response.text)
        return response.text

    def get_text(self, path, status=200, **headers):
        return extract_text(self.get_html(path, status, **headers))

    def get_json(self, path, status=200):
        body = self.get_html(f"{path}{'&' if '?' in path else '?'}format=json", status)
        return parse_strict_json(body)

    def crawl_pages(self, start="/", max_pages=60):
        """Follow links from `start`, requesting HTML and JSON. Return the HTML by path."""
        pages, queue = {}, [start]
        while queue and len(pages) < max_pages:
            path = queue.pop(0)
            pages[path] = self.get_html(path)
            self.get_json(path)
            new_urls = extract_urls(pages[path].replace('action="', ""))
            new_urls = {url.partition("#")[0] for url in new_urls} - {*pages, *queue}
            queue += sorted(url for url in new_urls if "format=json" not in url)
        return pages
