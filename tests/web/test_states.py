"""The pages with missing data, a failing source or an unavailable store."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from monitor.errors import SourceError
from monitor.store import notifications, tables
from tests.support.alerts import build_alert, close_alert, store_alerts
from tests.support.project import Project
from tests.support.servers import Postgres, find_free_port, wait_until
from tests.web.page_client import MODEL_PATH, PageClient, build_segment_path


@pytest.fixture
def healthy_client(project, client):
    project.append_baseline()
    project.append_days(range(3))
    client.run_after_day(2)
    return client


def remove_negative_labels(rows):
    return rows.with_columns(label=pl.when(pl.col("label") == 1).then("label"))


def test_uninitialized_store_returns_503_and_is_not_created(project, client):
    assert "rocwatch migrate" in client.get_text("/", 503)
    assert not (project.directory / "store.db").exists()
    assert project.run_cli("migrate").status == 0
    assert "No successful scheduled run yet" in client.get_text("/")
    assert "No day has been evaluated" in client.get_text(MODEL_PATH)


def test_store_outage_returns_503_without_the_password_and_recovers(tmp_path):
    with Postgres() as server:
        project = Project(tmp_path, server.get_url().replace("@", ":hunter2@"))
        assert project.run_cli("migrate").status == 0
        with PageClient(project) as client:
            assert "fraud" in client.get_text("/")
            server.stop()
            for path in ("/", f"{MODEL_PATH}&format=json", build_segment_path()):
                markup = client.get_html(path, 503)
                assert f"127.0.0.1:{server.port}" in markup
                assert "hunter2" not in markup
            server.start()
            assert "fraud" in client.get_text("/")


def test_concurrent_pages_are_limited_while_the_store_is_locked(tmp_path, postgres):
    project = Project(tmp_path, postgres.create_database())
    assert project.run_cli("migrate").status == 0
    with PageClient(project) as client, ThreadPoolExecutor(6) as executor:
        with client.store.write() as connection:
            connection.exec_driver_sql(f"LOCK TABLE {tables.models.name}")
            http_clients = [client.http.application.test_client() for _ in range(6)]
            futures = [executor.submit(http.get, "/") for http in http_clients]
            wait_until(lambda: sum(future.done() for future in futures) == 2, "two 503 responses")
        assert sorted(future.result().status_code for future in futures) == [200] * 4 + [503] * 2


def test_corrupt_row_returns_500_without_a_traceback(project, healthy_client):
    with healthy_client.store.write() as connection:
        connection.execute(tables.curves.update().values(points=b"corrupt"))
    text = healthy_client.get_text(build_segment_path(), 500)
    assert "log has the cause" in text
    assert "Traceback" not in text


def test_model_is_overdue_after_a_missed_run(healthy_client):
    assert "No alerts" in healthy_client.get_text("/")
    healthy_client.now += timedelta(hours=22)
    assert healthy_client.get_json("/")["models"][0]["state"] == "ok"
    healthy_client.now += timedelta(days=1)
    assert "Last successful run 47 hours ago" in healthy_client.get_text("/")
    assert "Evaluation is overdue" in healthy_client.get_text("/")


def test_source_alert_link_shows_the_error_without_the_password(project, client):
    url = f"postgresql://reader:hunter2@127.0.0.1:{find_free_port()}/log"
    project.update_settings(source={"url": url, "table": "log"})
    for _ in range(3):
        with pytest.raises(SourceError):
            project.run_after_day(2)
    (alert,) = project.list_messages()[0]["alerts"]
    for path in ("/", MODEL_PATH, alert["url"]):
        text = client.get_text(path)
        assert "The source is failing. 3 attempts failed" in text
        assert "refused" in text
        assert "hunter2" not in text + str(client.get_json(path))


def test_no_data_alert_link_shows_the_history_before_the_gap(project, healthy_client):
    text = healthy_client.get_text(healthy_client.run_after_day(150)["no_data"])
    assert "The source has no rows for 148 days" in text
    assert f"The nearest day with rows: {project.get_day(2)}" in text
    assert "AUC over time" in text
    assert healthy_client.get_json(MODEL_PATH)["day"] == str(project.get_day(2))


def test_days_waiting_for_labels_are_listed_and_are_not_the_default_day(project, healthy_client):
    project.append_days([3, 4], remove_negative_labels)
    healthy_client.run_after_day(4)
    expected = f"2 days waiting for labels: {project.get_day(3)}, {project.get_day(4)}"
    assert expected in healthy_client.get_text("/")
    assert healthy_client.get_json(MODEL_PATH)["day"] == str(project.get_day(2))
    text = healthy_client.get_text(build_segment_path(project.get_day(4)))
    assert "shown once its labels are complete" in text
    project.append_days(range(5, 12))
    assert "Labels are still missing" in healthy_client.get_text(
        healthy_client.run_after_day(11)["labels"]
    )


def test_baseline_is_pending_and_then_provisional(project, client):
    project.append_days(range(-14, -1))
    client.run_after_day(-2)
    assert "The baseline is pending" in client.get_text("/")
    assert "No baseline" in client.get_text(build_segment_path())
    project.append_days([-1], remove_negative_labels)
    client.run_after_day(-1)
    assert "The baseline is provisional" in client.get_text("/")


def test_resolved_alert_link_still_shows_the_alert(project, healthy_client):
    project.append_days(range(3, 6), auc=0.6)
    project.append_days(range(6, 30))
    healthy_client.run_after_day(5)
    link = healthy_client.run_after_day(29)["auc"]
    assert "recovered on" in healthy_client.get_text(link)
    assert healthy_client.get_json(link)["alerts"][0]["ending"] == "recovered"
    assert healthy_client.get_json(build_segment_path())["alerts"] == []
    assert "Other alerts" in healthy_client.get_text(build_segment_path())


def test_data_deleted_by_retention_is_reported_as_deleted(project, healthy_client):
    project.append_days(range(3, 20))
    project.update_settings({"retention": {"curves": "5d", "results": "15d"}})
    healthy_client.run_after_day(19)
    text = healthy_client.get_text(build_segment_path(project.get_day(10)))
    assert "No curve is stored for this day" in text
    assert f"AUC {project.get_result(10)['auc']:.3f}" in text
    for path in (build_segment_path(project.get_day(1)), f"{MODEL_PATH}&day={project.get_day(1)}"):
        assert (
            f"deleted it. The nearest day with rows: {project.get_day(5)}"
            in healthy_client.get_text(path)
        )


def test_model_removed_from_the_settings_keeps_its_pages(project, healthy_client):
    project.update_settings(name="other")
    assert [model["name"] for model in healthy_client.get_json("/")["models"]] == ["other"]
    for path in (MODEL_PATH, build_segment_path(country="DE")):
        assert "This model was removed from the settings" in healthy_client.get_text(path)


def test_fleet_page_shows_silences_and_failing_deliveries(project, healthy_client):
    project.append_days([3, 4], auc=0.6)
    healthy_client.run_after_day(4)
    assert "have not reached" not in healthy_client.get_text("/")
    with healthy_client.store.write() as connection:
        (message,) = notifications.find_pending_messages(connection, "hook")
        notifications.record_attempt(connection, message, healthy_client.now, "pending", "HTTP 502")
    assert project.run_cli("silence", "add", "--for", "1d", "--reason", "<b>retraining").status == 0
    text = healthy_client.get_text("/")
    assert "Messages have not reached hook. 1 pending, 0 failed." in text
    assert "HTTP 502" in text
    assert "<b>retraining" in text
    assert "Silenced until" in healthy_client.get_text(build_segment_path())


def test_fleet_page_names_the_segment_of_a_silence(project, healthy_client):
    arguments = "--for", "1d", "--reason", "retraining", "--segment", "country=DE"
    assert project.run_cli("silence", "add", *arguments).status == 0
    assert "every model, country=DE. retraining" in healthy_client.get_text("/")


def test_segments_are_paginated_and_alerts_are_limited(project, client):
    countries = pl.format("c{}", pl.int_range(pl.len()) % 120)
    project.append_days(range(-14, 1), lambda rows: rows.with_columns(country=countries), rows=1200)
    client.run_after_day(0)
    alerts = [build_alert(f"e{n}", {"country": f"c{n}"}, p_adjusted=1 / (n + 1)) for n in range(30)]
    store_alerts(client.store, *alerts, close_alert(replace(alerts[0], id="closed")))
    pages = [client.get_json(f"{MODEL_PATH}&page={page}") for page in (1, 2, 3)]
    assert [len(page["segments"]) for page in pages] == [50, 50, 21]
    assert len({row["series_id"] for page in pages for row in page["segments"]}) == 121
    assert [row["alert"] for row in pages[0]["segments"][29:31]] == ["warning", None]
    assert pages[0]["alerts"][0]["id"] == "e29"
    assert "And 20 more" in client.get_text(MODEL_PATH)
    assert "And 25 more" in client.get_text("/")


@pytest.mark.parametrize("columns", [{}, {"version": "country"}])
def test_days_within_the_source_delay_are_neither_overdue_nor_empty(project, client, columns):
    source = project.model["source"] | {"delay": "3d"}
    project.update_settings(source=source, columns=columns, segments=[])
    project.append_baseline()
    project.append_days(range(2))
    client.run_after_day(4)
    (model,) = client.get_json("/")["models"]
    assert (model["state"], model["latest_day"]) == ("ok", str(project.get_day(1)))
    client.now += timedelta(days=2)
    assert client.get_json("/")["models"][0]["state"] == "overdue"
