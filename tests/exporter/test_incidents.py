"""The gauges of incidents, excluded days, small samples and rows without a time."""

from dataclasses import replace

import pytest

from monitor.store.database import Store
from monitor.store.exclusions import Exclusion, add_exclusion, remove_exclusion
from monitor.store.models import acquire_lease
from tests.support.alerts import NOW, build_alert, close_alert, store_alerts


@pytest.fixture
def store(project):
    project.update_settings(alerts={"disable": ["score_drift"]})
    project.append_baseline()
    project.append_days([0])
    project.append_days([0], country="LU", share=0.01)
    project.append_days(range(-14, 0), country="LU", seed=1)
    project.run_after_day(0)
    with Store(project.settings.store) as store:
        yield store


def build_member(country, incident, severity="critical", **changes):
    alert = build_alert(country, {"country": country}, severity)
    return replace(alert, incident=incident, **changes)


def test_incidents_are_counted_once_and_follow_acknowledgements(store, scrape):
    def get_counts(name):
        return scrape().get_values_by_label("severity", name)

    assert get_counts("open_incidents") == {"warning": 0, "critical": 0}
    members = [build_member("DE", "a"), build_member("FR", "a"), build_member("IT", "a", "warning")]
    others = build_member("ES", "b", "warning"), close_alert(build_member("PT", "c"))
    store_alerts(store, *members, *others)
    assert get_counts("open_incidents") == {"warning": 1, "critical": 1}
    assert get_counts("acknowledged_incidents") == {"warning": 0, "critical": 0}
    store_alerts(store, *(replace(alert, acknowledged=NOW) for alert in members))
    store_alerts(store, build_member("NL", "a"))
    assert get_counts("acknowledged_incidents") == {"warning": 0, "critical": 1}
    store_alerts(store, build_member("DE", "a", worsened_on=NOW.date()))
    assert get_counts("acknowledged_incidents") == {"warning": 0, "critical": 0}


def test_small_sample_has_no_p_value_and_says_why(project, store, scrape):
    response = scrape()
    assert project.get_result(0, country="LU")["p_value"] is not None
    assert response.get_values_by_label("segment", "delong_p_value").keys() == {
        "overall",
        "country=DE",
    }
    withheld = response.get_values_by_label("segment", "p_value_withheld", reason="min_class_count")
    assert withheld == {"country=LU": 1}


def test_excluded_day_is_flagged_and_has_no_p_value(project, store, scrape):
    day = project.get_day(0)
    assert scrape().get_value("day_excluded") == 0
    with store.write() as connection:
        add_exclusion(connection, Exclusion("x", "fraud", day, day, "A broken load", NOW))
    response = scrape()
    assert response.get_value("day_excluded") == 1
    assert response.get_value("auc", segment="overall") == project.get_result(0)["auc"]
    assert not response.find_samples("delong_p_value")
    assert len(response.find_samples("p_value_withheld", reason="excluded_day")) == 3
    with store.write() as connection:
        remove_exclusion(connection, "x")
    assert scrape().get_value("day_excluded") == 0


def test_untimed_rows_are_exported(store, scrape):
    with acquire_lease(store, "fraud") as lease:
        lease.update_state(source_state={"untimed_row_count": 7})
    assert scrape().get_value("untimed_rows", model="fraud") == 7
