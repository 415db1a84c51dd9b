"""The views of a PostgreSQL store, and the role that reads them."""

import math
import struct
import sys
from datetime import UTC, datetime

import numpy as np
import psycopg
import pytest
from psycopg.rows import dict_row

from monitor.store.database import Store
from monitor.store.exclusions import Exclusion, add_exclusion
from tests.support.grafana import DashboardView, create_reader, list_frame_rows, list_panels
from tests.support.project import Project
from tests.support.shared import ROOT


@pytest.fixture
def project(tmp_path, postgres):
    project = Project(tmp_path, postgres.create_database())
    assert project.run_cli("migrate").status == 0
    return project


@pytest.fixture
def reader(project):
    with psycopg.connect(create_reader(project.service["store"]), autocommit=True) as connection:
        yield connection


def list_views(connection):
    query = "SELECT viewname FROM pg_views WHERE starts_with(viewname, 'rocwatch')"
    return [name for (name,) in connection.execute(query)]


def test_floats_are_decoded_exactly(reader):
    random_floats = np.frombuffer(np.random.default_rng(0).bytes(8 * 2000), ">f8").tolist()
    values = [
        0.0,
        1.0,
        -0.1,
        5e-324,
        sys.float_info.min,
        -sys.float_info.max,
        math.inf,
        *random_floats,
    ]
    query = "SELECT rocwatch_float(%s, n) FROM generate_series(0, %s::int) n ORDER BY n"
    rows = reader.execute(query, [struct.pack(f">{len(values)}d", *values), len(values) - 1])
    assert [value for (value,) in rows] == [v if math.isfinite(v) else None for v in values]


def test_a_curve_has_the_points_that_the_command_prints(project, reader):
    project.append_baseline()
    project.append_days([0])
    project.run_after_day(0)
    names = ["threshold", "tp", "fp", "tpr", "fpr", "precision"]
    query = f"""
        SELECT {", ".join(names)} FROM rocwatch_v_curves JOIN rocwatch_v_series USING (series_id)
        WHERE overall ORDER BY point
    """
    printed = project.run_cli("curve", "--day", project.get_day(0), "--format", "json").json
    rows = reader.cursor(row_factory=dict_row).execute(query).fetchall()
    assert rows == [{name: point[name] for name in names} for point in printed]


def test_history_works_on_an_empty_store_and_on_days_that_cannot_be_tested(project, reader):
    def run_all_queries(**selections):
        view = DashboardView("history", None, reader, **selections)
        for panel in list_panels("history"):
            for target in panel["targets"]:
                view.execute_sql(target["rawSql"])
        return view

    assert run_all_queries().fetch_series("AUC") == {}
    project.append_baseline()
    project.append_days([1], share=0)
    project.append_days([2], country="NZ")
    project.run_after_day(2)
    # Shift the days into the dashboard's time range.
    with psycopg.connect(project.service["store"]) as owner:
        for table in ("days", "results", "curves"):
            owner.execute(f"UPDATE rocwatch_{table} SET day = day + 190")
    assert len(run_all_queries().fetch_series("Rows")["negative"]) == 3
    assert run_all_queries(segment="country=NZ").fetch_series("AUC").keys() == {
        "AUC",
        "95% low",
        "95% high",
    }


def test_empty_history_panels_still_have_a_series(reader):
    view = DashboardView("history", None, reader)
    assert view.fetch_series("Segments by day").keys() == {"No tested day in this range"}
    day, baseline, chance, explanation = map(list_frame_rows, view.fetch_frames("ROC curve"))
    assert (day, baseline, len(chance)) == ([], [], 2)
    assert list(explanation[0])[1].startswith("No curve: ")


def test_history_annotates_triage_and_exclusions_and_hides_p_values_of_small_days(project, reader):
    (project.directory / "recent").mkdir()
    project = Project(project.directory / "recent", project.service["store"], today=3)
    project.append_baseline()
    project.append_days([0], share=0.01)
    project.append_days([1, 2], auc=0.6)
    project.run_after_day(2)
    alerts = project.run_cli("alerts", "--format", "json").json
    (incident,) = {alert["incident"] for alert in alerts}
    project.run_cli("alerts", "ack", incident)
    project.run_cli("alerts", "close", incident, "--note", "<b>R&D</b>")
    day = project.get_day(0)
    with Store(project.settings.store) as store, store.write() as connection:
        add_exclusion(connection, Exclusion("a", "fraud", day, day, "<i>", datetime.now(UTC)))
    view = DashboardView("history", None, reader)
    (marker,) = view.fetch_annotations("Incidents")
    assert (marker["tags"], marker["time"].astimezone(UTC).date()) == (incident, project.get_day(1))
    assert [row["text"] for row in view.fetch_annotations("Acknowledgements and notes")] == [
        "Acknowledged",
        "Closed: &lt;b>R&amp;D&lt;/b>",
    ]
    (excluded,) = view.fetch_annotations("Excluded days")
    assert excluded["text"] == "Excluded: &lt;i>"
    assert {excluded[name].astimezone(UTC).date() for name in ("time", "timeend")} == {day}
    assert project.get_result(0)["p_value"] is not None
    assert list(view.fetch_series("p-values")["DeLong"]) == [
        str(project.get_day(n)) for n in (1, 2)
    ]


def test_the_reader_can_select_from_the_views_and_nothing_else(project, reader):
    create_reader(project.service["store"], password="another")
    for view in list_views(reader):
        reader.execute(f"SELECT * FROM {view}")
    reader.execute("SET default_transaction_read_only = off")
    for statement in (
        "SELECT * FROM rocwatch_outbox",
        "SELECT * FROM rocwatch_models",
        "DELETE FROM rocwatch_v_exclusions",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute(statement)


def test_the_reader_finds_a_store_in_a_non_default_schema(tmp_path, postgres):
    url = postgres.create_database()
    with psycopg.connect(url) as owner:
        owner.execute('CREATE SCHEMA "ML"')
        owner.execute(f'ALTER ROLE postgres IN DATABASE {owner.info.dbname} SET search_path = "ML"')
    assert Project(tmp_path, url).run_cli("migrate").status == 0
    with psycopg.connect(create_reader(url)) as reader:
        assert reader.execute("SELECT count(*) FROM rocwatch_v_curves").fetchone() == (0,)


def test_the_docs_describe_every_view_and_column(reader):
    lines = (ROOT / "docs/dashboards.md").read_text().splitlines()
    series = [column.name for column in reader.execute("TABLE rocwatch_v_series").description]
    for view in list_views(reader):
        (line,) = (line for line in lines if line.startswith(f"| `{view}`"))
        columns = [column.name for column in reader.execute(f"TABLE {view}").description]
        assert [name for name in columns if f"`{name}`" not in line and name not in series] == []
