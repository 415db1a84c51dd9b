"""Static checks of the dashboards' JSON, and the `export` command."""

import json
import re
from itertools import combinations
from urllib.parse import parse_qsl, urlsplit

import pytest
from ruamel.yaml import YAML

from deploy.grafana.source.build import OUTPUT_DIRECTORY, render_dashboards
from tests.support.grafana import GRAFANA_DIRECTORY, list_panels, load_dashboard
from tests.support.project import run_cli
from tests.support.prometheus import RULES

NAMES = ["fleet", "model", "history"]
for_each_dashboard = pytest.mark.parametrize("name", NAMES)


def get_variables(name):
    return {variable["name"]: variable for variable in load_dashboard(name)["templating"]["list"]}


def find_string_values(name, key):
    literals = re.findall(rf'"{key}": ("(?:[^"\\]|\\.)*")', json.dumps(load_dashboard(name)))
    return list(map(json.loads, literals))


def test_the_committed_json_is_what_the_source_builds():
    committed = {file.name: file.read_text() for file in OUTPUT_DIRECTORY.iterdir()}
    assert committed == render_dashboards(), "run: make dashboards"


@for_each_dashboard
def test_every_panel_has_a_unit_a_short_description_and_a_data_source_to_choose(name):
    for panel in list_panels(name):
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert re.fullmatch(r".{15,140}\.", panel["description"])
        source = panel["datasource"]
        assert get_variables(name)[source["uid"].strip("${}")]["query"] == source["type"]
        assert all(target["datasource"] == source for target in panel["targets"])


@for_each_dashboard
def test_panels_have_unique_ids_and_do_not_overlap(name):
    def get_grid_positions(panel):
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    panels = list_panels(name) + [
        panel for panel in load_dashboard(name)["panels"] if panel["type"] == "row"
    ]
    for panel, other in combinations(panels, 2):
        assert panel["id"] != other["id"]
        assert not get_grid_positions(panel) & get_grid_positions(other), (
            panel["title"],
            other["title"],
        )


def test_links_lead_from_fleet_to_model_to_history_and_set_variables_that_exist():
    edges = set()
    for name in NAMES:
        for url in map(urlsplit, find_string_values(name, "url")):
            (target,) = (
                other for other in NAMES if url.path == f"/d/{load_dashboard(other)['uid']}"
            )
            edges.add((name, target))
            for key, value in parse_qsl(url.query):
                assert key.removeprefix("var-") in get_variables(target)
                origin = re.fullmatch(r"\$\{(.*):percentencode\}", value)[1]
                assert origin in get_variables(name) or origin.startswith("__data.fields.")
    assert edges >= {("fleet", "model"), ("model", "history"), ("history", "fleet")}


@for_each_dashboard
def test_no_placeholder_text_can_reach_a_link(name):
    for panel in list_panels(name):
        if "__data.fields" in json.dumps(panel):
            assert "noValue" not in json.dumps(panel), panel["title"]


def test_sql_takes_variables_only_in_quotes():
    texts = find_string_values("history", "rawSql") + find_string_values("history", "definition")
    used = {match for text in texts for match in re.findall(r"\$(?!__time)\S+?[},]", text)}
    assert used == {
        f"${{{name}:sqlstring}}" for name in get_variables("history") if name != "store"
    }


def test_xy_charts_set_a_plugin_version_so_that_grafana_does_not_migrate_them():
    charts = [panel for name in NAMES for panel in list_panels(name) if panel["type"] == "xychart"]
    assert {panel["pluginVersion"] for panel in charts} == {"11.6.0"}


def test_the_dashboards_default_to_the_provisioned_data_sources():
    provisioned = YAML(typ="safe").load(
        GRAFANA_DIRECTORY / "provisioning/datasources/rocwatch.yaml"
    )
    assert {
        (source["type"], source["name"], source["uid"]) for source in provisioned["datasources"]
    } == {
        (variable["query"], variable["current"]["text"], variable["current"]["value"])
        for name in NAMES
        for variable in get_variables(name).values()
        if variable["type"] == "datasource"
    }


def read_files(directory):
    return {
        str(file.relative_to(directory)): file.read_bytes()
        for file in directory.rglob("*")
        if file.is_file()
    }


def test_export_writes_all_that_grafana_and_prometheus_need_and_can_be_repeated(tmp_path):
    expected = {
        f"grafana/{name}": data
        for name, data in read_files(GRAFANA_DIRECTORY).items()
        if not name.startswith("source/")
    }
    for _ in range(2):
        assert run_cli("export", tmp_path / "new/directory").status == 0
        assert read_files(tmp_path / "new/directory") == expected | {
            "prometheus/rules.yml": RULES.read_bytes()
        }


def test_export_overwrites_edited_files_only_with_force(tmp_path):
    edited = tmp_path / "prometheus/rules.yml"
    edited.parent.mkdir()
    edited.write_text("mine")
    result = run_cli("export", tmp_path)
    assert result.status == 1 and str(edited) in result.err and "--force" in result.err
    assert read_files(tmp_path) == {"prometheus/rules.yml": b"mine"}
    assert run_cli("export", tmp_path, "--force").status == 0
    assert edited.read_bytes() == RULES.read_bytes()


def test_export_names_a_directory_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    result = run_cli("export", tmp_path / "file")
    assert result.status == 1 and "Not a directory" in result.err
