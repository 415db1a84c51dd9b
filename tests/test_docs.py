"""The manual's settings examples load, its commands parse, and its links resolve."""

import json
import re
import shlex

import pytest
import typer
from ruamel.yaml import YAML

from monitor.cli.main import app
from monitor.config.loader import load_settings
from monitor.config.model import Model
from monitor.config.settings import Settings
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page.name: page.read_text() for page in PAGES}
MODEL = {
    "name": "fraud",
    "source": {"url": "sqlite:///log.db", "table": "log"},
    "baseline": {"start": "2026-01-01", "end": "2026-01-28"},
}


def find_code_blocks(language):
    pattern = rf"^ *```{language}\n(.*?)^ *```"
    return [
        (name, block)
        for name, text in TEXTS.items()
        for block in re.findall(pattern, text, re.S | re.M)
    ]


def find_documented_commands():
    lines = [
        line
        for _, block in find_code_blocks("sh")
        for line in block.replace("\\\n", " ").splitlines()
    ]
    inline = [
        command
        for text in TEXTS.values()
        for command in re.findall(r"`(rocwatch [^`]* [^`]*)`", text)
    ]
    pattern = r"(?:^|&& |bin/)rocwatch ([^#|;&>]*)"
    return sorted(
        {command.strip() for line in lines + inline for command in re.findall(pattern, line)}
    )


@pytest.mark.parametrize("page, block", find_code_blocks("yaml"))
def test_settings_example_loads(tmp_path, page, block):
    block = re.sub(r"\$\{(file:[^}]*|\w+)\}", lambda match: get_placeholder_url(match[1]), block)
    data = json.loads(json.dumps(YAML(typ="safe").load(block), default=str))
    for pattern in data.get("include", ()):
        included_path = tmp_path / pattern.replace("*", "example")
        included_path.parent.mkdir(exist_ok=True)
        included_path.write_text(json.dumps({"models": [MODEL | {"name": "included"}]}))
    if data.keys() <= Settings.model_fields.keys():
        data = {"models": [MODEL]} | data
    else:
        assert data.keys() <= Model.model_fields.keys(), page
        data = {"models": [MODEL | data]}
    (tmp_path / "rocwatch.yaml").write_text(json.dumps(data))
    assert load_settings(tmp_path / "rocwatch.yaml").models


def get_placeholder_url(name):
    return (
        "postgresql://host/db"
        if re.search("WAREHOUSE|STORE", name, re.I)
        else "https://example.com/x"
    )


@pytest.mark.parametrize("line", find_documented_commands())
def test_documented_command_parses(line):
    command, words = typer.main.get_command(app), shlex.split(line.removesuffix(" --help"))
    while words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    assert command.name in line.split()
    command.make_context("rocwatch", words)


def convert_heading_to_anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.M)
            assert anchor in map(convert_heading_to_anchor, headings)
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", text, re.M):
        assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.M), target


def test_every_result_field_is_documented(project):
    project.append_days(range(-14, 1))
    project.run_after_day(0)
    fields = {name.removeprefix("baseline_") for name in project.get_result(0)} - {"version"}
    assert {name for name in fields if f"`{name}`" not in TEXTS["statistics.md"]} == set()


def test_readme_links_to_every_page():
    targets = set(re.findall(r"\]\(([^)#]+)", TEXTS["README.md"]))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= targets
