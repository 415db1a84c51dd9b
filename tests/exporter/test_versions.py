"""The gauges of a model with `columns.version`."""

from datetime import UTC, datetime, time

import polars as pl
import pytest

from monitor.exporter.selection import MAX_VERSIONS
from monitor.segments import MODEL_KEY_SEPARATOR
from monitor.store.database import Store
from monitor.store.versions import save_version_days
from tests.support.versions import add_version_column, list_cli_results, set_version


@pytest.fixture
def project(project):
    add_version_column(project, baseline={"first": "7d"})
    return project


def get_by_version(response, name, **labels):
    return response.get_values_by_label("model_version", name, **labels)


def list_exported_versions(response):
    return {sample.labels.get("model_version") for sample in response.samples} - {None}


def get_timestamp(project, index):
    return datetime.combine(project.get_day(index), time(), UTC).timestamp()


def test_a_canary_has_its_own_series_until_it_stops(project, scrape):
    project.append_days(range(15), set_version("v1"), rows=900)
    project.append_days([9, 10], set_version('"v2"'), auc=0.6, rows=300, seed=1)
    project.run_after_day(10)
    response = scrape()
    response.assert_valid_exposition()
    assert MODEL_KEY_SEPARATOR not in response.text
    assert get_by_version(response, "auc", segment="overall") == {
        row["model_version"]: row["auc"]
        for row in list_cli_results(project)
        if row["day"] == str(project.get_day(10)) and not row["segment"]
    }
    assert get_by_version(response, "version_row_ratio") == {"v1": 0.75, '"v2"': 0.25}
    assert get_by_version(response, "latest_day_rows", segment="overall") == {
        "v1": 900,
        '"v2"': 300,
    }
    assert get_by_version(response, "version_start_timestamp_seconds") == {
        "v1": get_timestamp(project, 0),
        '"v2"': get_timestamp(project, 9),
    }
    assert get_by_version(response, "alert_firing", kind="auc", segment="overall") == {'"v2"': 1}
    curves = get_by_version(response, "curve_tpr", segment="overall", curve="day", fpr="0.1")
    assert curves["v1"] > curves['"v2"']
    assert get_by_version(response, "source_up") == {None: 1}

    project.run_after_day(11)
    response = scrape()
    assert get_by_version(response, "version_row_ratio") == {"v1": 1, '"v2"': 0}
    assert get_by_version(response, "evaluated_day_timestamp_seconds") == {
        "v1": get_timestamp(project, 11),
        '"v2"': get_timestamp(project, 10),
    }

    project.run_after_day(14)
    response = scrape()
    assert list_exported_versions(response) == {"v1"}
    assert not response.find_samples("alert_firing")


def test_late_labels_export_the_serving_version_and_that_of_the_labelled_day(project, scrape):
    project.update_settings(labels={"delay": "10d"})
    for name, days in {"v1": range(8), "v2": range(8, 12), "v3": range(12, 16)}.items():
        project.append_days(days, set_version(name))
    project.append_days(range(16, 21), set_version("v4"))
    project.run_after_day(20)
    response = scrape()
    assert list_exported_versions(response) == {"v2", "v4"}
    assert get_by_version(response, "evaluated_day_timestamp_seconds") == {
        "v2": get_timestamp(project, 10)
    }
    assert get_by_version(response, "auc", segment="overall").keys() == {"v2"}
    assert get_by_version(response, "latest_day_rows", segment="overall") == {"v4": 400}
    assert response.get_value("waiting_for_labels") == 10


def test_a_day_without_rows_gives_zero_rows_and_a_rollback_a_new_start(project, scrape):
    for name, days in {"v1": [0, 1, 4], "v2": [2, 3]}.items():
        project.append_days(days, set_version(name))
    project.run_after_day(5)
    response = scrape()
    assert get_by_version(response, "latest_day_rows") == {"v1": 0}
    assert response.get_value("latest_day_timestamp_seconds") == get_timestamp(project, 5)
    assert response.get_value("version_start_timestamp_seconds") == get_timestamp(project, 4)


def test_the_null_version_has_a_label_that_no_other_version_has(project, scrape):
    for rows, name in ((100, None), (200, "%NULL")):
        project.append_days([0], set_version(name), rows=rows)
    project.run_after_day(0)
    rows = get_by_version(scrape(), "latest_day_rows", segment="overall")
    assert rows == {"%NULL": 100, "%%NULL": 200}


def test_versions_are_capped_and_share_max_segments(project, scrape):
    project.update_settings({"metrics": {"max_segments": 2 * MAX_VERSIONS}})
    for index in range(MAX_VERSIONS + 2):
        for country in ("DE", "FR"):
            project.append_days([0], set_version(f"v{index}"), country=country, rows=50 + index)
    project.run_after_day(0)
    response = scrape()
    assert list_exported_versions(response) == {f"v{index + 2}" for index in range(MAX_VERSIONS)}
    for name in ("auc", "latest_day_rows"):
        assert len(response.find_samples(name)) == 2 * MAX_VERSIONS


def test_hundreds_of_past_versions_add_no_series(project, scrape):
    for index in range(3):
        project.append_days([index], set_version(f"v{index}"))
    project.run_after_day(2)
    before = scrape()
    assert list_exported_versions(before) == {"v2"}
    past_versions = pl.DataFrame(
        {"day": project.get_day(-index), "version": f"old{index}", "rows": 400}
        for index in range(1, 500)
    )
    with Store(project.settings.store) as store, store.write() as connection:
        save_version_days(connection, "fraud", past_versions)
    # A changed limit invalidates the exporter's cache.
    project.update_settings({"metrics": {"max_segments": 499}})
    assert scrape().text == before.text
