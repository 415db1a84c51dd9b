"""The `baseline` command."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FormatOption,
    ModelOption,
    OutputFormat,
)
from monitor.cli.output import (
    Row,
    format_row_segment,
    print_rows,
    select_fields,
    select_optional_fields,
)
from monitor.segments import make_model_key

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from monitor.config.model import Model
    from monitor.config.settings import Settings
    from monitor.store.baselines import BaselineRecord

_BASELINE_COLUMNS = {
    **select_fields("model"),
    **select_optional_fields("model_version"),
    **select_fields("version", "state"),
    **select_optional_fields("inherited_from"),
    **select_fields("start", "end"),
    "segment": format_row_segment,
    **select_fields("n_pos", "n_neg", "auc", "auc_ci_low", "auc_ci_high"),
}


def show_baselines(
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    include_replaced: Annotated[
        bool, typer.Option("--all", help="Include replaced baselines, and past model versions.")
    ] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Use it, even if it is smaller or worse than the last.")
    ] = False,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Show the active baseline, segment by segment."""
    from monitor.cli.context import load_command_settings, query_store

    settings = load_command_settings(config)
    models = settings.select_models(model_name)
    if accept:
        _accept_baselines(settings, models)
    print_rows(
        query_store(settings, partial(_find_baseline_rows, models, include_replaced)),
        output_format,
        _BASELINE_COLUMNS,
        "No baseline is stored yet. `rocwatch evaluate` builds it once its range has ended.",
    )


def _accept_baselines(settings: Settings, models: Sequence[Model]) -> None:
    from monitor.cli.context import configure_logging, open_migrated_store, retry_while_locked
    from monitor.pipeline.run import ModelRunner

    configure_logging()
    with open_migrated_store(settings) as store:
        for model in models:
            retry_while_locked(partial(ModelRunner(store).accept_baseline, model))


def _find_baseline_rows(
    models: Sequence[Model], include_replaced: bool, connection: Connection
) -> Iterator[Row]:
    """Yield a row per baseline and series."""
    from monitor.pipeline.versions import has_stopped
    from monitor.store.baselines import get_baseline_state, list_baselines
    from monitor.store.models import get_model_state
    from monitor.store.results import find_baseline_results
    from monitor.store.versions import list_versions

    for model in models:
        names: list[str | None] = [None]
        if model.columns.version:
            versions = list_versions(connection, model.name)
            names = [v.name for v in versions if include_replaced or not has_stopped(v, versions)]
        for name in names:
            key = make_model_key(model.name, name)
            model_state = get_model_state(connection, key)
            for record in list_baselines(connection, key):
                state = get_baseline_state(record)
                if record.version == model_state.baseline_version:
                    if name is None:
                        _warn_of_changed_settings(model, record)
                elif name is not None and record.version not in (
                    model_state.baseline_sequence or ()
                ):
                    # It lacks labels, or is clearly worse than its predecessor's.
                    state = "held"
                elif include_replaced:
                    state = "replaced"
                else:
                    continue
                baseline_fields = {
                    "model": model.name,
                    "version": record.version,
                    "state": state,
                    "provisional": record.provisional,
                    "start": record.start_day,
                    "end": record.end_day,
                    "built_at": record.built_at.isoformat("T", "seconds"),
                }
                version_fields = {"model_version": name, "inherited_from": record.inherited_from}
                for result in find_baseline_results(connection, key, record.version):
                    yield baseline_fields | result | version_fields


def _warn_of_changed_settings(model: Model, record: BaselineRecord) -> None:
    from monitor.pipeline.fingerprints import build_baseline_identity, list_identity_changes

    if model.baseline.first and record.start_day:
        model = model.start_baseline_on(record.start_day)
    changes = list_identity_changes(record.identity, build_baseline_identity(model))
    if changes and changes <= {"table", "query"}:
        message = "the source has changed. The next run checks the baseline's rows."
        print(f"{model.name}: {message}", file=sys.stderr)
    elif changes:
        print(f"{model.name}: the settings now ask for another baseline.", file=sys.stderr)
