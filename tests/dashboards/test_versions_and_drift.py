"""The dashboards of a model with versions, features and late labels, on real servers."""

import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import UTC
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import psycopg
import pytest
from pytest import approx

from monitor.exporter.collector import Exporter
from monitor.exporter.process_metrics import ProcessMetrics
from monitor.pipeline.run import get_utc_now
from monitor.store.database import Store
from tests.dashboards.conftest import Stack
from tests.dashboards.expected import (
    SEVERITY_RANKS,
    build_trend_values,
    convert_day_to_epoch_ms,
    list_all_results,
)
from tests.support.drift import FEATURES, IS_BRAZIL, generate_payments, replace_where
from tests.support.grafana import create_reader, list_frame_rows, list_panels, render_table
from tests.support.project import Project
from tests.support.prometheus import run_prometheus
from tests.support.receiver import Receiver
from tests.support.servers import wait_until

SECOND_VERSION = 'O\'Neil "2"'
LABELLED_DAY, LATEST_DAY = 20, 24
CANARY_DAYS = range(18, LABELLED_DAY + 1)
# v3 serves a share of these days, stops, and later takes over.
TRIAL_DAYS = range(11, 18)
BRAZIL = {"country": "BR"}


def get_main_version(index):
    """The first version is NULL."""
    return "" if index < 10 else SECOND_VERSION if index <= LABELLED_DAY else "v3"


def generate_day(project, index):
    """The canary is a coin flip, waiting days have 10% of their labels, and `amount` breaks."""
    rows = generate_payments(project.get_day(index), index, rows=1000)
    rows = rows.with_columns(version=pl.lit(get_main_version(index) or None, pl.String))
    row_index = pl.int_range(pl.len())
    if index in TRIAL_DAYS:
        rows = replace_where(row_index % 5 < 2, version=pl.lit("v3"))(rows)
    if index in CANARY_DAYS:
        changes = {"version": pl.lit("canary"), "score": pl.col("score").reverse()}
        rows = replace_where(row_index % 4 == 0, **changes)(rows)
    if index > LABELLED_DAY:
        rows = replace_where(row_index % 10 > 0, label=None)(rows)
    return replace_where(IS_BRAZIL, amount=None)(rows) if index == LATEST_DAY else rows


@contextmanager
def serve_metrics(settings):
    """Yield the port of a server that answers with the exporter's metrics."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(exporter.render_metrics())

        def log_message(self, *_):
            pass

    with Store(settings.store) as store, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        exporter = Exporter(store, lambda: settings, ProcessMetrics(), dict, get_utc_now)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def project(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("versions")
    project = Project(directory, postgres.create_database(), today=LATEST_DAY + 1)
    project.source.execute("DROP TABLE log")
    project.source.load("log", pl.concat(generate_day(project, i) for i in range(LATEST_DAY + 1)))
    project.model |= {"baseline": {"first": "7d"}, "labels": {"delay": "4d"}}
    project.others = [project.model | {"name": "plain", "segments": []}]
    project.update_settings(
        columns={"version": "version"}, features=FEATURES, threshold=0.5, tags={"team": "pay.ments"}
    )
    project.run_after_day(LATEST_DAY)
    return project


@pytest.fixture(scope="module")
def stack(project):
    with ExitStack() as servers:
        port = servers.enter_context(serve_metrics(project.settings))
        receiver = servers.enter_context(Receiver())
        # One exporter under two names simulates two replicas.
        targets = [f"127.0.0.1:{port}", f"localhost:{port}"]
        server = servers.enter_context(run_prometheus(project.directory, targets, receiver.port))
        url = create_reader(project.service["store"])
        reader = servers.enter_context(psycopg.connect(url, autocommit=True))
        has_history = "count_over_time(rocwatch_latest_day_timestamp_seconds[1m]) > 1"
        wait_until(lambda: len(server.query(has_history)) == 4, "two scrapes")
        yield Stack(project.config, targets[0], server, reader, receiver)


@pytest.fixture(scope="module")
def results(project, stack):
    """The `fraud` model's results for Brazil and overall, by version, day index and country."""
    return {
        (
            row["model_version"],
            project.get_day_index(row["day"]),
            row["segment"].get("country"),
        ): row
        for row in list_all_results(stack)
        if row["model"] == "fraud"
    }


def list_drift(project, stack, kind, segment):
    rows = stack.get_cli_json("drift", "--model", "fraud", "--from", str(project.get_day(0)))
    return [row for row in rows if (row["kind"], row["segment"]) == (kind, segment)]


def fetch_by_index(project, view, title):
    return {
        name: {project.get_day_index(day): value for day, value in values.items()}
        for name, values in view.fetch_series(title).items()
    }


def test_views_split_model_keys_into_name_and_version(stack):
    names = "series", "days", "results", "fpr_targets", "curves", "baseline_curves", "episodes"
    for name in (*names, "version_days", "drift", "histograms"):
        query = f"SELECT DISTINCT model, model_version FROM rocwatch_v_{name}"
        pairs = set(stack.reader.execute(query))
        assert ("fraud", "canary" if name == "episodes" else SECOND_VERSION) in pairs
        assert pairs <= {("plain", None)} | {
            ("fraud", version) for version in (None, "", SECOND_VERSION, "canary", "v3")
        }


def test_history_follows_each_days_main_version_and_skips_waiting_days(project, stack, results):
    view = stack.open_dashboard("history", segment="country=BR")
    assert list(view.options["model"]) == ["fraud", "plain"]
    assert list(view.options["version"]) == [
        "All versions", "canary", "v3", SECOND_VERSION, "%NULL",
    ]  # fmt: skip
    assert list(view.options["segment"]) == ["overall", "country=BR", "country=DE", "country=US"]
    expected = defaultdict(lambda: defaultdict(dict))
    for index in range(LATEST_DAY + 1):
        for title, values in build_trend_values(
            results[get_main_version(index), index, "BR"]
        ).items():
            for name, value in values.items():
                expected[title][name][index] = value
    for title in ("TPR at each FPR", "p-values", "Rows", "At the threshold", "Rare positives"):
        assert fetch_by_index(project, view, title) == expected[title]
    assert fetch_by_index(project, view, "Segments by day")["country=BR"].keys() == set(
        range(7, LABELLED_DAY + 1)
    )

    series = fetch_by_index(project, view, "AUC")
    assert results["v3", LATEST_DAY, "BR"]["auc"] is not None
    assert series["AUC"].keys() == series["95% low"].keys() == set(range(LABELLED_DAY + 1))
    for name, field in {"": "auc", " low": "auc_ci_low", " high": "auc_ci_high"}.items():
        assert series[f"estimate{name}"] == {
            LABELLED_DAY: results[SECOND_VERSION, LABELLED_DAY, "BR"][field]
        } | {
            index: results["v3", index, "BR"][f"estimated_{field}"]
            for index in range(LABELLED_DAY + 1, LATEST_DAY + 1)
        }
    assert LATEST_DAY in series["unreliable estimate"]


@pytest.mark.parametrize(
    ("label", "version", "days"), [("canary", "canary", CANARY_DAYS), ("%NULL", "", range(10))]
)
def test_history_shows_a_selected_version(project, stack, results, label, version, days):
    view = stack.open_dashboard("history", version=label)
    assert view.values["segment"] == results[version, days[-1], None]["series_id"]
    assert fetch_by_index(project, view, "AUC")["AUC"] == {
        index: results[version, index, None]["auc"] for index in days
    }
    options = "--model", "fraud", "--model-version", version, "--day", view.values["day"]
    fpr, _ = view.fetch_frames("ROC curve")[0]
    assert fpr["values"] == [point["fpr"] for point in stack.get_cli_json("curve", *options)]
    for title in ("Segments", "Alerts"):
        for row in list_frame_rows(*view.fetch_frames(title)):
            assert row["id"] == view.options["segment"][row["segment"]]
            assert row.get("version") in (None, label)


def test_history_marks_version_changes_and_compares_versions(project, stack, results):
    view = stack.open_dashboard("history")
    assert [
        (project.get_day_index(row["time"].astimezone(UTC).date()), row["text"])
        for row in view.fetch_annotations("Version changes")
    ] == [
        (0, "Version %NULL starts, with 100% of the rows"),
        (10, f"Version {SECOND_VERSION} starts, with 100% of the rows"),
        (11, "Version v3 starts, with 40% of the rows"),
        (18, "Version canary starts, with 25% of the rows"),
        (21, "Version v3 takes over, with 100% of the rows"),
    ]
    assert any(
        row["text"].startswith("Version canary: ")
        for row in view.fetch_annotations("Critical alerts")
    )
    canary = {index: results["canary", index, None] for index in CANARY_DAYS}
    counts = {index: row["n_pos"] + row["n_neg"] for index, row in canary.items()}
    aucs = fetch_by_index(project, view, "AUC by version")
    assert aucs.keys() == {"%NULL", SECOND_VERSION, "canary", "v3"}
    assert aucs["v3"].keys() == set(TRIAL_DAYS)
    assert aucs["canary"] == {index: row["auc"] for index, row in canary.items()}
    assert fetch_by_index(project, view, "Rows by version")["canary"] == counts
    rows = {row["version"]: row for row in list_frame_rows(*view.fetch_frames("Versions"))}
    gaps = (counts[i] * (aucs["canary"][i] - aucs[SECOND_VERSION][i]) for i in CANARY_DAYS)
    assert rows["canary"]["Against main version"] == approx(sum(gaps) / sum(counts.values()))
    assert rows["canary"]["Rows"] == sum(counts.values()) and rows["canary"]["Critical days"] > 0
    assert rows["canary"]["Estimate"] is None and rows["v3"]["Estimate"] > 0.7
    assert rows[SECOND_VERSION]["Against main version"] is None


def test_history_shows_drift_up_to_the_latest_day(project, stack, results):
    view = stack.open_dashboard("history", segment="country=BR")
    assert view.values["drift_day"] == str(project.get_day(LATEST_DAY))
    volume = list_drift(project, stack, "volume", BRAZIL)
    assert view.fetch_series("Volume") == {
        name: {row["day"]: row[field] for row in volume if row[field] is not None}
        for name, field in {"rows": "row_count", "expected": "expected_row_count"}.items()
    }
    assert fetch_by_index(project, view, "Features by day")["amount"][LATEST_DAY] > 0
    first_row = list_frame_rows(*view.fetch_frames("Features"))[0]
    assert (first_row["feature"], first_row["NULL"], first_row["Baseline NULL"]) == ("amount", 1, 0)
    for segment, has_drifted in (("overall", True), ("country=DE", False)):
        other = stack.open_dashboard("history", segment=segment)
        cells = fetch_by_index(project, other, "Features by day")
        assert cells.keys() == set(FEATURES) and bool(cells["amount"][LATEST_DAY]) == has_drifted

    day = str(project.get_day(LABELLED_DAY))
    view = stack.open_dashboard("history", segment="country=BR", drift_day=day)
    (scores,) = (
        row
        for row in list_drift(project, stack, "score_drift", BRAZIL)
        if (row["day"], row["model_version"]) == (day, SECOND_VERSION)
    )
    assert list_frame_rows(*view.fetch_frames("Score histogram")) == [
        {"scores": item["bin"], "day": item["share"], "baseline": item["baseline_share"]}
        for item in scores["histogram"]
    ]
    assert view.fetch_series("Score PSI")["PSI"][day] == scores["psi"]
    shares = view.fetch_series("Predicted positive")
    assert shares["day"][day] == scores["predicted_positive_share"]
    assert shares["baseline"][day] == scores["baseline_predicted_positive_share"]


def test_model_shows_the_labelled_version_and_the_serving_ones_estimate(project, stack, results):
    view = stack.open_dashboard("model", segment="country=BR")
    assert list(view.options["version"]) == [SECOND_VERSION, "canary", "v3"]
    labelled, latest = results[SECOND_VERSION, LABELLED_DAY, "BR"], results["v3", LATEST_DAY, "BR"]
    assert view.values["series"] == labelled["series_id"]
    expected = build_trend_values(labelled)
    expected["AUC"] |= {
        "estimate": latest["estimated_auc"],
        "estimate low": latest["estimated_auc_ci_low"],
        "estimate high": latest["estimated_auc_ci_high"],
        "unreliable estimate": latest["estimated_auc"],
    }
    for title in ("AUC", "TPR at each FPR", "p-values", "Rows"):
        assert view.fetch_series(title) == expected[title]
    canary = stack.open_dashboard("model", version="canary")
    assert canary.fetch_series("Latest AUC") == {"": results["canary", LABELLED_DAY, None]["auc"]}
    starts = {SECOND_VERSION: 10, "canary": 18, "v3": 21}
    assert view.fetch_prometheus_annotations("Version changes") == {
        f"Version {name} starts": convert_day_to_epoch_ms(str(project.get_day(index)))
        for name, index in starts.items()
    }


def test_model_compares_versions_and_shows_feature_drift(stack, results, transform):
    view = stack.open_dashboard("model", segment="country=BR")
    aucs = {name: results[name, LABELLED_DAY, "BR"]["auc"] for name in (SECOND_VERSION, "canary")}
    aucs["v3"] = results["v3", TRIAL_DAYS[-1], "BR"]["auc"]
    latest = results["v3", LATEST_DAY, "BR"]
    row_count = latest["n_pos"] + latest["n_neg"] + latest["n_unlabelled"]
    assert view.fetch_series("AUC by version") == aucs
    assert view.fetch_series("Rows by version") == {"v3": row_count}
    assert {
        row["model_version"]: (row["Share of rows"], row["AUC"], row["Estimate"])
        for row in list_frame_rows(render_table(view, "Versions", transform))
    } == {name: (0, auc, None) for name, auc in aucs.items()} | {
        "v3": (1, aucs["v3"], latest["estimated_auc"])
    }
    assert view.fetch_series("Volume") == {"rows": row_count}
    assert view.fetch_series("NULL share") == {"amount": 1, "limit": 0, "device": 0}
    assert view.fetch_series("Feature PSI")["amount"] > 1
    states = view.fetch_series("Feature alerts")
    # The range may start before the first scrape.
    states.pop("No feature", None)
    assert states.pop("amount") > 0 and states == {"limit": 0, "device": 0}
    assert any("amount" in name for name in view.fetch_series("Alerts"))


def test_every_panel_has_data_for_a_model_with_versions(stack, transform):
    # The log has no challenger and no unusual curve.
    empty_titles = {"Challengers", "Curve diagnostics"}
    day = stack.open_dashboard("history").values["day"]
    for view in (stack.open_dashboard("model"), stack.open_dashboard("history", drift_day=day)):
        for panel in list_panels(view.name):
            title = panel["title"]
            if panel["targets"][0]["format"] == "table":
                data = [frame for frame in view.fetch_frames(title) if frame[0]["values"]]
            else:
                data = view.fetch_series(title)
            assert data or title in empty_titles, (view.name, title)
    view = stack.open_dashboard("model")
    assert len(list_frame_rows(render_table(view, "Segments", transform))) == 4


def test_fleet_shows_only_the_models_of_the_selected_tag(stack, results, transform):
    assert stack.open_dashboard("fleet").fetch_series("Models") == {"": 2}
    view = stack.open_dashboard("fleet", tag="team=pay.ments")
    assert list(view.options["model"]) == ["All", "fraud"]
    assert view.fetch_series("Models") == {"": 1}
    assert view.fetch_series("Time since last success").keys() == {"fraud"}
    (row,) = list_frame_rows(render_table(view, "All models", transform))
    assert (row["model"], row["model_version"], row["Days waiting"]) == ("fraud", SECOND_VERSION, 4)
    assert row["AUC"] == results[SECOND_VERSION, LABELLED_DAY, None]["auc"]
    assert row["Estimated AUC"] == results["v3", LATEST_DAY, None]["estimated_auc"] is not None
    worst = list_frame_rows(render_table(view, "Worst segments", transform))
    assert {row["model"] for row in worst} == {"fraud"} and worst[0]["model_version"] == "canary"

    alerts = stack.get_cli_json("alerts", "--model", "fraud")
    rows = list_frame_rows(render_table(view, "Open alerts", transform))
    assert alerts and sorted((r["incident"], r["feature"], r["Severity"]) for r in rows) == sorted(
        (alert["incident"], alert["feature"] or "", SEVERITY_RANKS[alert["severity"]])
        for alert in alerts
    )
    counts = (view.fetch_series(title)[""] for title in ("Critical", "Warnings"))
    assert sum(counts) == len(alerts)
