"""Included files and `defaults`."""

from datetime import timedelta

import pytest

MAIN = """\
include: [teams/*.yaml]
defaults:
  source: {url: "sqlite:///log.db", table: log}
  baseline: {start: 2026-01-01, end: 2026-01-14}
  segments: [country]
  labels: {delay: 2d}
"""


@pytest.fixture
def write_team_file(tmp_path):
    (tmp_path / "teams").mkdir()
    return lambda name, text: (tmp_path / f"teams/{name}.yaml").write_text(text)


def test_own_values_override_defaults(load_yaml, write_team_file, tmp_path, monkeypatch):
    monkeypatch.setenv("QUERY", "SELECT 1")
    (tmp_path / "table.txt").write_text("holdout")
    write_team_file("a", "models: [{name: a}]")
    write_team_file(
        "b",
        'models: [{name: b, segments: [os], source: {query: "${QUERY}"},'
        ' baseline: {table: "${file:table.txt}"}}]',
    )
    first, second = load_yaml(MAIN.replace("[teams", "['*.yaml', teams/a.yaml, teams")).models
    assert (first.source.table, first.labels.delay) == ("log", timedelta(days=2))
    assert (second.source.table, second.source.query) == (None, "SELECT 1")
    assert (second.baseline.start, second.baseline.table) == (None, "holdout")
    assert second.source.url.file == first.source.url.file
    assert "country" in str(first.segments)
    assert "country" not in str(second.segments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("models:\n- name: b\n  segmnts: []", "models[0].segmnts (teams/b.yaml, line 3): unknown"),
        ("models:\n- name: a", "line 2): the name 'a' is already used in teams/a.yaml, line 1"),
        ("include: [c.yaml]", "include (teams/b.yaml, line 1): an included file takes only"),
        (
            "notify:\n- {name: c, webhook: 'http://localhost/', models: [z]}",
            "notify[0].models (teams/b.yaml, line 2): 'c' names an unknown model 'z'",
        ),
        (
            "models:\n- name: b\n  segments: [{column: x, bin: [1]}]",
            "bin (teams/b.yaml, line 3): unknown key; did you mean bins?",
        ),
        ("models: b", "models (teams/b.yaml, line 1): must be a list"),
        ("- name: b", "teams/b.yaml: must be a mapping"),
        ("models: [", "teams/b.yaml, line 1: not valid YAML"),
    ],
)
def test_error_names_the_included_file(get_load_error, write_team_file, text, expected):
    write_team_file("a", "models: [{name: a}]")
    write_team_file("b", text)
    assert expected in get_load_error(MAIN)


def test_invalid_default_is_reported_once(get_load_error, write_team_file):
    write_team_file("a", "models: [{name: a}, {name: b, labels: {}}]")
    (line,) = get_load_error(MAIN.replace("2d", "soon")).splitlines()[1:]
    assert line.startswith("  defaults.labels.delay (line 6): must be a duration")


def test_unmatched_pattern_is_an_error(get_load_error):
    assert "include[0] (line 1): matches no file" in get_load_error(MAIN)


def test_size_limit_applies_to_the_total(get_load_error, write_team_file):
    write_team_file("a", "models: [{name: a}]")
    write_team_file("b", "#" * (2_000_000 - 10))
    assert "with the files read before it, is larger than 2 MB" in get_load_error(MAIN)
