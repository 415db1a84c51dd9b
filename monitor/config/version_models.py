"""The settings under which one version of a model is evaluated."""

from collections.abc import Collection
from datetime import date

from monitor.config.model import Model


def build_version_model(
    model: Model, version: str, served_days: Collection[date], is_first: bool
) -> Model | None:
    """Return the settings of `version`, or None if it stopped before the configured range."""
    version_model, baseline = model.select_version(version), model.baseline
    if baseline.start and baseline.end:
        if max(served_days) < baseline.start:
            return None
        if any(baseline.start <= day <= baseline.end for day in served_days):
            return version_model
    elif not baseline.first and is_first:
        # A baseline table describes the first version.
        return version_model
    return version_model.start_baseline_on(min(served_days))
