"""Fetches a panel's data as Grafana would: it runs the queries, then the transformations."""

import json
import re
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from tests.support.installs import run_command
from tests.support.servers import find_program
from tests.support.shared import ROOT

GRAFANA_DIRECTORY = ROOT / "deploy/grafana"
_NODE_DIRECTORY = ROOT / "tests/dashboards/node"
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::(\w+))?\}|([a-z]\w*))")


@cache
def load_dashboard(name):
    return json.loads((GRAFANA_DIRECTORY / f"dashboards/{name}.json").read_text())


def list_row_titles(name, row_title):
    """Return the titles of the panels in a row, whether it is collapsed or not."""
    titles, current_row = set(), None
    for panel in load_dashboard(name)["panels"]:
        if panel["type"] == "row":
            current_row = panel["title"]
        if current_row == row_title:
            titles |= {item["title"] for item in panel.get("panels", [panel])}
    return titles


def list_panels(name):
    nested = (p["panels"] if p["type"] == "row" else [p] for p in load_dashboard(name)["panels"])
    return [panel for group in nested for panel in group]


def create_reader(store_url, password='it\'s "$ecret"'):
    arguments = ["-X", "--set", f"password={password}", "--file", GRAFANA_DIRECTORY / "reader.sql"]
    run_command(find_program("psql"), store_url, *arguments)
    return store_url.replace("//postgres@", "//rocwatch_reader@")


@contextmanager
def run_transformer():
    """Yield a function that applies transformations to frames, using @grafana/data."""
    node = find_program("node")
    if not (_NODE_DIRECTORY / "node_modules/@grafana/data").is_dir():
        pytest.skip("@grafana/data (make grafana-data) is not installed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([node, _NODE_DIRECTORY / "transform.cjs"], **pipes) as process:

        def transform_frames(frames, transformations):
            request = json.dumps({"frames": frames, "transformations": transformations})
            print(request, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield transform_frames


def list_frame_rows(frame):
    names, columns = [field["name"] for field in frame], [field["values"] for field in frame]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def render_table(view, title, transform):
    # Grafana drops a frame without rows.
    (frame,) = transform(view.fetch_frames(title), view.get_panel(title)["transformations"]) or [[]]
    return frame


def _format_legend(template, labels):
    return template.replace("{{", "{").replace("}}", "}").format_map(defaultdict(str, labels))


class DashboardView:
    """A dashboard with variables selected by their display text. The others take their defaults."""

    def __init__(self, name, prometheus, database, **selections):
        self.name, self._prometheus, self._database = name, prometheus, database
        self.options, self.values, self._all_values = {}, {}, {}
        for variable in load_dashboard(name)["templating"]["list"]:
            if variable["type"] == "query":
                key = variable["name"]
                self._all_values[key] = variable.get("allValue")
                options = self.options[key] = self._fetch_options(variable)
                default = variable.get("current", {}).get("text") or next(iter(options), None)
                self.values[key] = options[selections.get(key, default)] if options else ""

    def get_panel(self, title):
        (panel,) = (panel for panel in list_panels(self.name) if panel["title"] == title)
        return panel

    def fetch_series(self, title):
        """Return, by series name, the last value from Prometheus or each day's from the store."""
        series = {}
        for target in self.get_panel(title)["targets"]:
            target_series = (
                self._fetch_daily_values(target)
                if "rawSql" in target
                else self._fetch_last_values(target)
            )
            assert not target_series.keys() & series.keys()
            series |= target_series
        return series

    def fetch_frames(self, title):
        """Return a frame per query, before any transformation."""
        targets = self.get_panel(title)["targets"]
        assert all(target["format"] == "table" for target in targets)
        return [
            self._fetch_sql_frame(target)
            if "rawSql" in target
            else self._fetch_promql_frame(target, targets)
            for target in targets
        ]

    def fetch_annotations(self, name):
        annotations = load_dashboard(self.name)["annotations"]["list"]
        (target,) = (item["target"] for item in annotations if item["name"] == name)
        return list_frame_rows(self._fetch_sql_frame(target))

    def fetch_prometheus_annotations(self, name):
        """Return each event's time in milliseconds, by title."""
        annotations = load_dashboard(self.name)["annotations"]["list"]
        (annotation,) = (item for item in annotations if item["name"] == name)
        assert annotation["useValueForTime"]
        query = {"expr": annotation["expr"], "legendFormat": annotation["titleFormat"]}
        return self._fetch_last_values(query | {"range": True})

    def execute_sql(self, text):
        now = datetime.now(UTC)
        days = int(re.fullmatch(r"now-(\d+)d", load_dashboard(self.name)["time"]["from"])[1])
        start, end = (f"'{t:%Y-%m-%dT%H:%M:%S.%fZ}'" for t in (now - timedelta(days=days), now))
        text = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 BETWEEN {start} AND {end}", text)
        text = text.replace("$__timeFrom()", start).replace("$__timeTo()", end)
        return self._database.execute(self._interpolate_variables(text))

    def _interpolate_variables(self, text):
        def format_variable(match):
            value = self.values[match[1] or match[3]]
            if match[2] == "sqlstring":
                return "'" + value.replace("'", "''").replace('"', '\\"') + "'"
            if match[2] == "raw" or value == self._all_values.get(match[1] or match[3]):
                return value
            if match[2] == "regex":
                return re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value)
            # The Prometheus data source's default, without prometheusSpecialCharsInLabelValues.
            return value.replace("\\", "\\\\").replace("'", "\\\\'")

        return _VARIABLE.sub(format_variable, text)

    def _fetch_options(self, variable):
        if call := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
            # Grafana prints each series without escaping its labels, and applies the regex.
            lines = (
                ",".join(f'{name}="{value}"' for name, value in sample["metric"].items())
                for sample in self._prometheus.query(self._interpolate_variables(call[1]))
            )
            matches = (re.search(variable["regex"].strip("/"), line) for line in lines)
            return {match[1]: match[1] for match in matches if match}
        call = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"])
        if not call:
            return {row[0]: row[-1] for row in self.execute_sql(variable["query"])}
        match = {"match[]": self._interpolate_variables(call[1])}
        options = {"All": variable["allValue"]} if variable.get("includeAll") else {}
        return options | {
            value: value for value in self._prometheus.call_api(f"label/{call[2]}/values", **match)
        }

    def _fetch_last_values(self, target):
        expr, now = self._interpolate_variables(target["expr"]), time.time()
        if target["range"]:
            response = self._prometheus.call_api(
                "query_range", query=expr, start=now - 5, end=now, step=1
            )
            series = [(sample["metric"], sample["values"][-1]) for sample in response["result"]]
        else:
            series = [
                (sample["metric"], sample["value"]) for sample in self._prometheus.query(expr)
            ]
        values_by_legend = {
            _format_legend(target["legendFormat"], labels): float(value)
            for labels, (_, value) in series
        }
        assert len(values_by_legend) == len(series)
        return values_by_legend

    def _fetch_daily_values(self, target):
        assert target["format"] == "time_series"
        rows, series = list_frame_rows(self._fetch_sql_frame(target)), defaultdict(dict)
        # Grafana refuses a time series that is out of order.
        assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
        for row in rows:
            day, metric = str(row.pop("time").astimezone(UTC).date()), row.pop("metric", None)
            assert not metric or len(row) == 1
            for name, value in row.items():
                if value is not None:
                    assert day not in series[metric or name]
                    series[metric or name][day] = value
        return dict(series)

    def _fetch_sql_frame(self, target):
        cursor = self.execute_sql(target["rawSql"])
        rows, field_types = cursor.fetchall(), {"text": "string", "timestamptz": "time"}
        return [
            {
                "name": column.name,
                "type": field_types.get(column.type_display, "number"),
                "values": [row[index] for row in rows],
            }
            for index, column in enumerate(cursor.description)
        ]

    def _fetch_promql_frame(self, target, targets):
        """Return a table in the shape that Grafana's Prometheus data source gives."""
        assert target["instant"]
        series = self._prometheus.query(self._interpolate_variables(target["expr"]))
        labels = dict.fromkeys(label for sample in series for label in sorted(sample["metric"]))
        value = f"Value #{target['refId']}" if len(targets) > 1 else "Value"
        return [
            {"name": "Time", "type": "time", "values": [0] * len(series)},
            *(
                {
                    "name": label,
                    "type": "string",
                    "values": [sample["metric"].get(label, "") for sample in series],
                }
                for label in labels
            ),
            {
                "name": value,
                "type": "number",
                "values": [float(sample["value"][1]) for sample in series],
            },
        ]
