"""A run that finds nothing new skips its stages, but never one whose inputs have changed."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from monitor.pipeline.drift import DriftStage
from monitor.pipeline.run import ModelRunner, run_model
from monitor.store.database import Store
from monitor.store.models import acquire_lease, get_model_state
from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.update_settings(baseline=project.get_range(-3, -1))
    project.append_days(range(-3, 2), rows=60)
    return project


def run_stages_at(project, hours):
    """Run `hours` after the run that follows day 1, and return whether the later stages ran."""
    settings, now = project.settings, project.get_run_time(1) + timedelta(hours=hours)
    with (
        Store(settings.store) as store,
        patch.object(DriftStage, "finish", autospec=True, side_effect=DriftStage.finish) as finish,
    ):
        run_model(ModelRunner(store, lambda: now), settings, settings.models[0])
    assert project.read_store(lambda c: get_model_state(c, "fraud")).last_success_at == now
    return finish.called


@pytest.mark.parametrize("columns", [{}, {"version": "country"}])
def test_only_a_run_without_changed_rows_skips_its_stages(project, columns):
    project.update_settings(columns=columns, segments=[])
    project.run_after_day(1)
    assert not run_stages_at(project, 1)
    project.update_days([1], "UPDATE log SET label = 1 - label WHERE")
    assert run_stages_at(project, 2)
    assert not run_stages_at(project, 3)


def test_settings_another_writer_and_the_clock_each_end_the_skipping(project):
    project.run_after_day(1)
    project.update_settings(alerts={"disable": ["volume"]}, labels={"delay": "10h"})
    assert run_stages_at(project, 1)
    assert not run_stages_at(project, 2)
    with Store(project.settings.store) as store, acquire_lease(store, "fraud"):
        pass
    assert run_stages_at(project, 3)
    # The labels of day 1 are due at 10:00.
    assert run_stages_at(project, 4)
    assert not run_stages_at(project, 5)
