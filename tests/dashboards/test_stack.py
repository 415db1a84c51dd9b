"""Every panel's queries, against the running demo. Each dashboard's test covers all its panels.

The rows Drift and Versions are covered by test_versions_and_drift.py.
"""

import time
from collections import Counter, defaultdict
from importlib.metadata import version

import pytest
from pytest import approx

from monitor.detection.types import DRIFT_KINDS
from monitor.segments import format_segment_label
from tests.dashboards.conftest import MULTICLASS_MODEL
from tests.dashboards.expected import (
    SEVERITY_RANKS,
    SelectedSeries,
    build_estimate_values,
    build_gauge_labels,
    build_segment_row,
    build_trend_values,
    compute_auc_change,
    convert_day_to_epoch_ms,
    format_display_name,
    list_all_results,
    list_latest_results,
)
from tests.support.alertmanager import list_forwarded_alerts
from tests.support.grafana import list_frame_rows, list_panels, list_row_titles, render_table
from tests.support.servers import wait_until

SELECTIONS = {
    "overall": ("fraud", {}, None),
    "degraded": ("fraud", {"country": "BR"}, None),
    "special_characters": (MULTICLASS_MODEL, {"shop": "O'Neil 15\" <b>,$x=1"}, "cat"),
}


@pytest.fixture(params=SELECTIONS)
def selection(request, stack):
    return SelectedSeries(stack, *SELECTIONS[request.param])


@pytest.fixture
def model(stack, selection):
    variables = build_gauge_labels(selection.result) | {"class": selection.class_name or "All"}
    return stack.open_dashboard("model", model=selection.model, **variables)


@pytest.fixture
def history(stack, selection):
    return stack.open_dashboard(
        "history", model=selection.model, segment=format_display_name(selection.result)
    )


def get_panel_titles(view, *, tables):
    table_types = ("table", "xychart")
    return {
        panel["title"]
        for panel in list_panels(view.name)
        if (panel["type"] in table_types) == tables
    } - (list_row_titles(view.name, "Drift") | list_row_titles(view.name, "Versions"))


def assert_series(view, expected):
    titles = get_panel_titles(view, tables=False)
    assert {title: view.fetch_series(title) for title in titles} == expected


def assert_rows(frame, expected):
    """Compare rows in any order. A binary model's table has no `class` column."""

    def count_rows(rows):
        return Counter(frozenset(({"class": ""} | row).items()) for row in rows)

    assert count_rows(list_frame_rows(frame)) == count_rows(expected)


def get_max_severity_rank(alerts):
    return max(
        (SEVERITY_RANKS[alert["severity"]] for alert in alerts if not alert["closed"]), default=0
    )


def test_metrics_pass_promtool(stack):
    stack.scrape_metrics().assert_valid_exposition()


def test_each_alert_reaches_a_receiver_once_through_the_prometheus_rule(stack):
    def get_alert_identity(row, segment):
        return row["model"], segment, row.get("class"), row["kind"], row["severity"]

    def get_received_alerts():
        alerts = [alert["labels"] for alert in list_forwarded_alerts(stack.receiver, "firing")]
        for alert in alerts:
            rule = "RocwatchDataDrift" if alert["kind"] in DRIFT_KINDS else "RocwatchDrift"
            assert alert["alertname"] == rule and "instance" not in alert
        return {get_alert_identity(alert, alert["segment"]) for alert in alerts}

    expected = {
        get_alert_identity(alert, format_segment_label(alert["segment"]))
        for alert in stack.get_cli_json("alerts")
    }
    assert ("fraud", "country=BR", None, "auc", "critical") in expected
    wait_until(lambda: get_received_alerts() == expected, "the alerts")


def test_fleet_shows_the_alerts_and_the_daemons_health(stack):
    severities = Counter(alert["severity"] for alert in stack.get_cli_json("alerts"))
    view, scrape = stack.open_dashboard("fleet"), stack.scrape_metrics()
    success_times = scrape.get_values_by_label("model", "last_success_timestamp_seconds")
    # The two replicas add up, and Prometheus extrapolates. It may have missed a new counter's zero.
    rows_read = {
        model: 2 * rows
        for model, rows in scrape.get_values_by_label("model", "rows_read_total").items()
    }
    assert rows_read["fraud"] > 0 and rows_read[MULTICLASS_MODEL] == 2 * 6 * 900
    increases = {
        "fraud": approx(1.5 * rows_read["fraud"], rel=1 / 3),
        MULTICLASS_MODEL: approx(rows_read[MULTICLASS_MODEL], rel=1),
    }
    expected = {
        "Models": {"": 2},
        "Critical": {"": severities["critical"]},
        "Warnings": {"": severities["warning"]},
        "Failing sources": {"": 0},
        "Store": {"": 1},
        "Pending messages": {"": 0},
        "Time since last success": approx(
            {model: time.time() - timestamp for model, timestamp in success_times.items()}, abs=10
        ),
        "Run time": scrape.get_values_by_label("model", "run_duration_seconds"),
        "Rows read": increases,
        "Errors": dict.fromkeys(
            [*scrape.get_values_by_label("part", "errors_total"), "channel hook"], 0
        ),
        "Outbox": {"hook pending": 0, "hook failed": 0},
    }
    assert_series(view, expected)


def test_fleet_lists_models_alerts_and_the_worst_segments(stack, transform):
    view = stack.open_dashboard("fleet")
    results, alerts = list_latest_results(stack), stack.get_cli_json("alerts")
    tables = {
        title: render_table(view, title, transform) for title in get_panel_titles(view, tables=True)
    }
    estimates = {
        "fraud": None,
        MULTICLASS_MODEL: SelectedSeries(stack, MULTICLASS_MODEL, {}, None).history[-1][
            "estimated_auc"
        ],
    }
    assert list_frame_rows(tables.pop("All models")) == [
        {
            "model": result["model"],
            "State": get_max_severity_rank(
                alert for alert in alerts if alert["model"] == result["model"]
            ),
            "AUC": result["auc"],
            "Baseline AUC": result["baseline_auc"],
            "Day": convert_day_to_epoch_ms(result["day"]),
            "Estimated AUC": estimates[result["model"]],
            "Days waiting": int(result["model"] == MULTICLASS_MODEL),
            "Source": 1,
            "Since last success": approx(150, abs=150),
        }
        for result in results
        if not result["segment"] and not result["class"]
    ]
    assert_rows(
        tables.pop("Open alerts"),
        [
            build_gauge_labels(alert)
            | {
                "model": alert["model"],
                "kind": alert["kind"],
                "incident": alert["incident"],
                "Severity": SEVERITY_RANKS[alert["severity"]],
            }
            for alert in alerts
        ],
    )
    degraded = [
        result
        for result in results
        if result["p_value"] is not None and compute_auc_change(result) < 0
    ]
    assert list_frame_rows(tables.pop("Worst segments")) == [
        build_gauge_labels(result)
        | {
            "model": result["model"],
            "AUC": result["auc"],
            "Change": compute_auc_change(result),
            "p-value": result["p_value"],
        }
        for result in sorted(degraded, key=lambda result: result["p_value"])[:15]
    ]
    daemons = [(row["version"], row["Settings"]) for row in list_frame_rows(tables.pop("Daemons"))]
    assert daemons == [(version("rocwatch"), 1)] * 2
    assert not tables


def test_fleet_filters_by_the_selected_model(stack):
    view = stack.open_dashboard("fleet", model="fraud")
    assert view.fetch_series("Models") == {"": 1}
    assert view.fetch_series("Run time").keys() == {"fraud"}


def test_model_shows_the_latest_day_that_is_not_waiting(model, selection):
    result, is_waiting = selection.result, selection.model == MULTICLASS_MODEL
    expected = build_trend_values(result) | {
        "State": {"": get_max_severity_rank(selection.model_alerts)},
        "Day": {"": convert_day_to_epoch_ms(result["day"])},
        "Latest AUC": {"": result["auc"]},
        "Status": {"tested": 1},
        "Baseline": {"frozen": 1},
        "Days waiting": {"": int(is_waiting)},
        "Alerts": {
            "{kind}: {segment} {class}  ".format_map(
                alert | build_gauge_labels(alert)
            ): SEVERITY_RANKS[alert["severity"]]
            for alert in selection.model_alerts
            if not alert["closed"]
        }
        | {"model": get_max_severity_rank(selection.model_alerts)},
    }
    expected["Label coverage"] |= {"waiting, 0 days back": 0.1} if is_waiting else {}
    expected["AUC"] |= build_estimate_values(selection.history[-1]) if is_waiting else {}
    assert_series(model, expected)
    assert model.values["version"] == "" and model.fetch_series("AUC by version") == {}
    assert model.values["series"] == result["series_id"]


def test_model_gives_curves_a_sorted_numeric_x_and_lists_segments(model, selection, transform):
    result, stored = selection.result, selection.load_curves()
    tables = {
        title: render_table(model, title, transform)
        for title in get_panel_titles(model, tables=True)
    }
    default_curves = ["day", "baseline"]
    for title, curves, upper_bound in (
        ("ROC curve", default_curves, 1),
        ("ROC at low FPR", default_curves, 0.1),
        ("Challengers' ROC", ["day", *(f"challenger {name}" for name in result["challengers"])], 1),
    ):
        frame = tables.pop(title)
        assert {field["type"] for field in frame} == {"number"}
        columns = {field["name"]: field["values"] for field in frame}
        x = columns.pop(model.get_panel(title)["options"]["series"][0]["x"]["matcher"]["options"])
        assert x == sorted(set(x)) and (x[0], x[-1]) == (0, upper_bound) and len(x) >= 10
        assert columns.pop("chance") == x
        assert columns == {name: stored[name].interpolate_tpr(x).tolist() for name in curves}

    segments = tables.pop("Segments")
    expected_rows = [
        build_gauge_labels(row)
        | build_segment_row(row)
        | {"Estimate": selection.get_latest_estimate(row)}
        for row in selection.model_results
    ]
    assert_rows(segments, expected_rows)
    order = [(-row["Severity"], row["Change"]) for row in list_frame_rows(segments)]
    assert order == sorted(order)
    assert list_frame_rows(tables.pop("Challengers")) == [
        {
            "challenger": name,
            "AUC": challenger["auc"],
            "Gain": -challenger["difference"],
            "p-value": challenger["p_value"],
        }
        for name, challenger in result["challengers"].items()
    ]
    assert_rows(
        tables.pop("Curve diagnostics"),
        [
            build_gauge_labels(row) | {"reading": diagnostic}
            for row in selection.model_results
            for diagnostic in row["readings"]
        ],
    )
    assert not tables


def test_model_shows_the_drift_of_a_model_without_versions(stack, transform):
    view = stack.open_dashboard("model")
    result = SelectedSeries(stack, *SELECTIONS["overall"]).result
    drift = {
        row["kind"]: row
        for row in stack.get_cli_json("drift", "--model", "fraud", "--from", result["day"])
        if not row["segment"]
    }
    assert list_frame_rows(render_table(view, "Score histogram", transform)) == [
        {"scores": item["bin"], "day": item["share"], "baseline": item["baseline_share"]}
        for item in drift["score_drift"]["histogram"]
    ]
    assert view.fetch_series("Volume") == {
        "rows": drift["volume"]["row_count"],
        "expected": drift["volume"]["expected_row_count"],
    }
    assert view.fetch_series("Score PSI") == {"PSI": result["score_psi"]}
    assert view.fetch_series("Predicted positive") == {"day": result["predicted_positive_share"]}
    assert view.fetch_series("Feature alerts") == {"No feature": -1}


def test_every_style_names_a_field_that_its_table_has(stack, transform):
    for view in map(stack.open_dashboard, ["fleet", "model", "history"]):
        for title in get_panel_titles(view, tables=True):
            panel = view.get_panel(title)
            frames = transform(view.fetch_frames(title), panel.get("transformations", []))
            styled = {
                override["matcher"]["options"]
                for override in panel["fieldConfig"]["overrides"]
                if override["matcher"]["id"] == "byName"
            }
            # The challengers' chart shares its styles with the charts that have a baseline.
            assert styled - {field["name"] for frame in frames for field in frame} <= {"baseline"}


def test_a_table_keeps_its_rows_when_one_of_its_queries_returns_no_rows(stack, transform):
    view = stack.open_dashboard("model", model=MULTICLASS_MODEL)
    frames, steps = view.fetch_frames("Segments"), view.get_panel("Segments")["transformations"]
    frames[4] = [field | {"values": []} for field in (frames[4][0], frames[4][-1])]
    all_rows = list_frame_rows(render_table(view, "Segments", transform))
    assert_rows(*transform(frames, steps), [row | {"Baseline": None} for row in all_rows])


def test_model_shows_the_averages_until_a_class_is_selected(stack):
    view = stack.open_dashboard("model", model=MULTICLASS_MODEL)
    assert list(view.options["class"]) == ["All", "007", "cat", "ox"]
    assert view.fetch_series("Latest AUC") == {
        "": SelectedSeries(stack, MULTICLASS_MODEL, {}, None).result["auc"]
    }


def test_model_draws_the_diagonal_and_the_cause_where_there_is_no_curve(stack, transform):
    view = stack.open_dashboard("model", model=MULTICLASS_MODEL)
    for title in ("ROC curve", "ROC at low FPR", "Challengers' ROC"):
        x, diagonal = render_table(view, title, transform)
        assert diagonal["name"].startswith("chance (no curve: ")
        assert diagonal["values"] == x["values"] and len(x["values"]) >= 10


def test_alert_timeline_has_a_series_without_any_alert(stack):
    view = stack.open_dashboard("model")
    view.values["model"] = "absent"
    assert view.fetch_series("Alerts") == {"model": -1}


def test_history_shows_every_day(stack, history, selection):
    expected = {title: defaultdict(dict) for title in get_panel_titles(history, tables=False)}
    for result in selection.history:
        gains = {
            name: -challenger["difference"] for name, challenger in result["challengers"].items()
        }
        for title, values in (build_trend_values(result) | {"Challengers": gains}).items():
            for name, value in values.items():
                expected[title][name][result["day"]] = value
    for result in selection.history[-2:] if selection.model == MULTICLASS_MODEL else ():
        for name, value in build_estimate_values(result).items():
            expected["AUC"][name][result["day"]] = value
    for result in list_all_results(stack):
        if result["model"] == selection.model and result["status"] == "tested":
            expected["Segments by day"][format_display_name(result)][result["day"]] = (
                compute_auc_change(result)
            )
    assert expected.keys() == {
        *build_trend_values(selection.result),
        "Challengers",
        "Segments by day",
    }
    assert_series(history, expected)


def test_history_shows_the_selected_days_curves_segments_and_alerts(stack, history, selection):
    assert history.values["day"] == selection.result["day"]
    tables = {
        title: history.fetch_frames(title) for title in get_panel_titles(history, tables=True)
    }
    for title, upper_bound in (("ROC curve", 1), ("ROC at low FPR", 0.1)):
        *curves, chance, explanation = map(list_frame_rows, tables.pop(title))
        assert chance == [{"fpr": x, "chance": x} for x in (0, upper_bound)]
        assert explanation == []
        assert curves == [
            [
                {"fpr": x, name: y}
                for x, y in zip(curve.fpr, curve.tpr, strict=True)
                if x <= upper_bound
            ]
            for name, curve in selection.load_curves().items()
            if name in ("day", "baseline")
        ]
    assert_rows(
        *tables.pop("Segments"),
        [
            {"segment": format_display_name(row), "id": row["series_id"], "Estimate": None}
            | build_segment_row(row)
            for row in selection.model_results
        ],
    )
    ids = history.options["segment"]
    assert_rows(
        *tables.pop("Alerts"),
        [
            {
                "segment": format_display_name(alert),
                "id": ids[format_display_name(alert)],
                "Severity": SEVERITY_RANKS[alert["severity"]],
                "acknowledged": "no",
                "last note": None,
                "version": None,
                "feature": None,
            }
            | {key: alert[key] for key in ("incident", "kind", "opened", "critical_since")}
            | {key: alert[key] for key in ("closed", "ending", "reason")}
            for alert in selection.model_alerts
        ],
    )
    assert not tables


def test_history_draws_an_earlier_days_curve(stack):
    selection = SelectedSeries(stack, *SELECTIONS["overall"])
    day = selection.history[0]["day"]
    fpr, tpr = stack.open_dashboard("history", day=day).fetch_frames("ROC curve")[0]
    points = stack.get_cli_json("curve", "--model", "fraud", "--day", day)
    assert [fpr["values"], tpr["values"]] == [
        [point[key] for point in points] for key in ("fpr", "tpr")
    ]


def test_history_annotates_the_segments_alerts(history, selection):
    annotations = [
        (str(row["time"].date()), row["tags"], severity, row["time"] <= row["timeend"])
        for severity in ("critical", "warning")
        for row in history.fetch_annotations(f"{severity.title()} alerts")
    ]
    expected = [
        (alert["opened"], alert["kind"], alert["severity"], True)
        for alert in selection.series_alerts
    ]
    assert sorted(annotations) == sorted(expected)
    assert annotations or not selection.segment
