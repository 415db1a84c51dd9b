import re
from pathlib import Path

from ruamel.yaml import YAML

from monitor.detection.types import AlertKind
from tests.support.installs import run_command
from tests.support.prometheus import RULES
from tests.support.servers import find_program
from tests.support.shared import ROOT

CASES = Path(__file__).with_name("rule_cases.yml")


def load_rules():
    return [rule for group in YAML(typ="safe").load(RULES)["groups"] for rule in group["rules"]]


def test_each_rule_has_a_firing_and_a_non_firing_case_that_pass():
    run_command(find_program("promtool"), "test", "rules", CASES)
    checks = [
        check for test in YAML(typ="safe").load(CASES)["tests"] for check in test["alert_rule_test"]
    ]
    assert {(check["alertname"], "exp_alerts" in check) for check in checks} == {
        (rule["alert"], fires) for rule in load_rules() for fires in (True, False)
    }


def test_rules_use_only_metrics_that_are_exported(scrape):
    used_metrics = {
        name for rule in load_rules() for name in re.findall(r"rocwatch_\w+", rule["expr"])
    }
    assert used_metrics <= set(re.findall(r"^# TYPE (\w+)", scrape().text, re.MULTILINE))


def test_each_kind_of_alert_has_exactly_one_rule():
    matchers = (re.search(r'kind=~?"(.*?)"', rule["expr"]) for rule in load_rules())
    kinds = [kind for matcher in matchers if matcher for kind in matcher[1].split("|")]
    # RocwatchSourceFailing reads `rocwatch_source_up` instead.
    assert sorted(kinds) == sorted(set(AlertKind) - {AlertKind.SOURCE})


def test_each_rule_and_each_kind_of_alert_has_a_runbook():
    headings = re.findall(r"^### (.*)", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE)
    assert set(headings) == {rule["alert"] for rule in load_rules()} | {
        f"`{kind}`" for kind in AlertKind
    }
    for rule in load_rules():
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{rule['alert'].lower()}"
