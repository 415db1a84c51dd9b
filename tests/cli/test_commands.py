"""Exit codes, output formats and messages of the commands."""

import csv
import json
from io import StringIO

import pytest

from tests.support.project import Project, run_cli
from tests.support.receiver import Receiver

SPECIAL_VALUES = [
    None,
    "",
    "null",
    "None",
    "overall",
    '15" screen',
    "a,b=c",
    "<b>",
    "=1+1",
    "a\nb\x1b[2J",
    "日本",
]


@pytest.fixture
def degraded(tmp_path):
    """A project whose AUC dropped yesterday, on day 1."""
    project = Project(tmp_path, today=2)
    project.append_baseline()
    project.append_days([0])
    project.append_days([1], auc=0.6)
    return project


def test_evaluate_delivers_once_and_fail_on_matches_any_open_alert(degraded):
    with Receiver() as receiver:
        degraded.update_settings({"notify": [{"name": "hook", "webhook": receiver.url}]})
        assert degraded.run_cli("evaluate").status == 0
        assert degraded.run_cli("evaluate", "--fail-on", "critical").status == 3
    (payload,) = receiver.payloads
    alert = next(
        alert for alert in payload["alerts"] if alert["kind"] == "auc" and not alert["segment"]
    )
    result = degraded.get_result(1)
    for name in ("day", "auc", "baseline_auc", "p_value"):
        assert alert[name] == result[name]


def test_recompute_sends_nothing_and_the_next_run_notifies_open_alerts(degraded):
    with Receiver() as receiver:
        degraded.update_settings({"notify": [{"name": "hook", "webhook": receiver.url}]})
        degraded.recompute_days(0, 1)
        assert receiver.payloads == []
        degraded.run_cli("evaluate")
        assert len(receiver.payloads) == 1


def test_undelivered_message_fails_the_run_and_is_retried_by_the_next(degraded):
    with Receiver(default=503) as receiver, Receiver() as heartbeat_receiver:
        degraded.update_settings(
            {
                "notify": [{"name": "hook", "webhook": receiver.url}],
                "heartbeat": heartbeat_receiver.url,
            }
        )
        result = degraded.run_cli("evaluate")
        assert (result.status, "hook" in result.err, heartbeat_receiver.requests) == (1, True, [])
        receiver.default = 200
        assert (degraded.run_cli("evaluate").status, len(heartbeat_receiver.requests)) == (0, 1)
    assert len({payload["id"] for payload in receiver.payloads}) == 1


def test_failing_model_does_not_stop_other_models(degraded):
    degraded.others = [degraded.model | {"name": "healthy"}]
    degraded.update_settings(columns={"score": "scoer"})
    result = degraded.run_cli("evaluate")
    assert result.status == 1 and "scoer" in result.err and "Traceback" not in result.err
    assert {row["model"] for row in degraded.run_cli("results", "--format", "json").json} == {
        "healthy"
    }


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["evaluate", "--from", "2020-01-01"], "go together"),
        (["evaluate", "--from", "2020-01-02", "--to", "2020-01-01"], "is after"),
        (["evaluate", "--from", "2020-01-01", "--to", "2190-01-01"], "has not ended"),
        (["results", "--from", "01/02/2020"], "YYYY-MM-DD"),
        (["results", "--model", "typo"], "The settings have: fraud"),
        (["curve", "--day", "2020-01-01", "--segment", "typo=1"], "The settings have: country"),
        (["alerts", "close", "nothing"], "no alert"),
        (["silence", "add", "--for", "soon", "--reason", "x"], "such as"),
        (["run", "--listen", "nowhere"], "HOST:PORT"),
    ],
)
def test_usage_error_names_its_cause_and_creates_no_store(degraded, arguments, cause):
    result = degraded.run_cli(*arguments)
    assert (result.status, result.out) == (2, "") and cause in result.err
    assert not (degraded.directory / "store.db").exists()


@pytest.mark.parametrize("command", ["results", "alerts", "baseline", "silence"])
def test_list_commands_are_empty_before_the_first_run(degraded, command):
    assert degraded.run_cli(command, "--format", "json").json == []
    assert not (degraded.directory / "store.db").exists()


def test_settings_path_is_read_from_the_environment(degraded, monkeypatch):
    monkeypatch.setenv("ROCWATCH_CONFIG", str(degraded.config))
    assert run_cli("migrate").status == 0 and (degraded.directory / "store.db").exists()


def test_results_default_to_the_latest_day_and_agree_in_every_format(degraded):
    degraded.run_cli("evaluate")
    rows = degraded.run_cli("results", "--format", "json").json
    assert [(row["day"], row["segment"]) for row in rows] == [
        (str(degraded.get_day(1)), segment) for segment in ({}, {"country": "DE"})
    ]
    csv_row = next(csv.DictReader(StringIO(degraded.run_cli("results", "--format", "csv").out)))
    assert float(csv_row["auc"]) == rows[0]["auc"]
    assert json.loads(csv_row["tpr_at_fpr"]) == rows[0]["tpr_at_fpr"]
    assert f"{rows[0]['auc']:.4f}" in degraded.run_cli("results").out
    segment_rows = degraded.run_cli(
        "results", "--from", degraded.get_day(0), "--segment", "country=DE", "--format", "json"
    ).json
    assert [row["segment"] for row in segment_rows] == [{"country": "DE"}] * 2


def test_curve_spans_all_thresholds(degraded):
    degraded.run_cli("evaluate")
    points = degraded.run_cli(
        "curve", "--day", degraded.get_day(0), "--segment", "country=DE", "--format", "json"
    ).json
    assert points[0] == {
        "threshold": None,
        "tp": 0,
        "fp": 0,
        "tn": 280,
        "fn": 120,
        "tpr": 0,
        "fpr": 0,
        "precision": None,
    }
    assert [points[-1][name] for name in ("tp", "fp", "precision")] == [120, 280, 0.3]


def test_special_segment_values_stay_distinct_and_are_escaped(tmp_path, store_url):
    project = Project(tmp_path, store_url, today=1)
    for value in SPECIAL_VALUES:
        project.append_days([-2, -1, 0], country=value, rows=40)
    project.update_settings(name="=cmd()", baseline=project.get_range(-2, -1))
    assert project.run_cli("evaluate").status == 0
    rows = list(csv.DictReader(StringIO(project.run_cli("results", "--format", "csv").out)))
    assert {json.loads(row["segment"])["country"] for row in rows[1:]} == set(SPECIAL_VALUES)
    assert {row["model"] for row in rows} == {"'=cmd()"}
    table = project.run_cli("results").out
    assert len(set(table.splitlines())) == len(SPECIAL_VALUES) + 2 and "\x1b" not in table
    for pair in ("country", "country=", "country=a,b=c"):
        assert project.run_cli("curve", "--day", project.get_day(0), "--segment", pair).status == 0


def test_silence_suppresses_messages_until_it_is_removed(degraded):
    with Receiver() as receiver:
        degraded.update_settings({"notify": [{"name": "hook", "webhook": receiver.url}]})
        silence_id = degraded.run_cli(
            "silence", "add", "--model", "fraud", "--for", "2d", "--reason", "known"
        ).out.strip()
        assert [
            (row["id"], row["reason"])
            for row in degraded.run_cli("silence", "list", "--format", "json").json
        ] == [(silence_id, "known")]
        degraded.run_cli("evaluate")
        assert receiver.payloads == [] and degraded.run_cli("alerts", "--format", "json").json
        assert run_cli("silence", "-c", degraded.config, "remove", silence_id).status == 0
        degraded.run_cli("evaluate")
        assert len(receiver.payloads) == 1


def test_backtest_matches_daily_runs_and_does_not_modify_the_store(project):
    project.append_baseline()
    project.append_days([0, *range(4, 12)])
    project.append_days([1, 2, 3], auc=0.8)
    arguments = ["backtest", "--from", project.get_day(0), "--to", project.get_day(11)]
    rows = project.run_cli(*arguments, "--format", "json").json
    assert not (project.directory / "store.db").exists()
    sent_texts = [message["text"] for day in range(12) for message in project.run_after_day(day)]
    messages = [row for row in rows if (row["type"], row["severity"]) == ("message", "warning")]
    assert [message["text"] for message in messages] == sent_texts != []
    alert_ids = [row["id"] for row in rows if row["type"] == "episode"]
    assert alert_ids == [alert.id for alert in project.list_alerts()]
    project.delete_days(range(-14, 0))
    store_bytes = (project.directory / "store.db").read_bytes()
    assert project.run_cli(*arguments, "--format", "json").json == rows
    assert "min_severity  alerts  messages" in project.run_cli(*arguments).out
    assert (project.directory / "store.db").read_bytes() == store_bytes


def test_schema_describes_the_settings():
    schema = run_cli("schema").json
    model, defaults = schema["$defs"]["Model"], schema["properties"]["defaults"]
    assert model["required"] == ["name"]
    assert model["properties"]["baseline"] == defaults["properties"]["baseline"]


@pytest.mark.parametrize("group", ["alerts", "exclude", "silence"])
def test_options_before_a_subcommand_apply_to_it(project, monkeypatch, group):
    monkeypatch.setenv("ROCWATCH_CONFIG", str(project.config))
    assert run_cli(group, "--format", "json", "list").json == []
    assert run_cli(group, "--format", "csv", "list", "--format", "json").json == []
    assert "There is no model 'other'" in run_cli(group, "--model", "other", "list").err
    monkeypatch.setenv("ROCWATCH_CONFIG", str(project.directory / "absent.yaml"))
    assert run_cli(group, "-c", project.config, "list").status == 0
    assert run_cli(group, "list", "-c", project.config).status == 0


def test_exclusion_reason_must_be_valid_text(project):
    day_range = "--from", project.get_day(0), "--to", project.get_day(0)
    result = project.run_cli("exclude", "add", *day_range, "--reason", "caf\udce9")
    assert (result.status, result.err) == (2, "--reason is not valid UTF-8 text.\n")
