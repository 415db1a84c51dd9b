"""Logs with a version column, and their results."""

import polars as pl


def add_version_column(project, **settings):
    project.source.execute("ALTER TABLE log ADD version TEXT")
    del project.model["baseline"]
    project.update_settings(columns={"version": "version"}, **settings)


def set_version(version, score="score"):
    """Return a change that sets the version, and the score to the expression `score`."""
    return lambda rows: rows.with_columns(score=score, version=pl.lit(version, pl.String))


def list_cli_results(project):
    return project.run_cli("results", "--from", "2000-01-01", "--format", "json").json
