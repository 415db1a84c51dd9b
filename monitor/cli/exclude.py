"""The `exclude` commands."""

import logging
import sys
from datetime import UTC, date, datetime
from functools import partial
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FormatOption,
    ModelOption,
    OutputFormat,
    SubcommandConfigOption,
    check_day_order,
    check_free_text,
    create_day_option,
    forward_options_to_subcommand,
    select_single_model,
)
from monitor.cli.output import print_rows, select_fields
from monitor.errors import SourceError, UsageError

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.pipeline.run import ModelRunner

app = typer.Typer(rich_markup_mode=None)

# Ten years. A longer range is a mistyped year.
_MAX_EXCLUDED_DAYS = 3660


@app.callback(invoke_without_command=True)
def list_exclusions_by_default(
    context: typer.Context,
    config: ConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """Leave known-bad days out of baselines and alerts: add, list or remove exclusions."""
    if not forward_options_to_subcommand(context):
        print_exclusions(config, model_name, output_format)


@app.command("add")
def add_exclusion(
    first_day: Annotated[date, create_day_option("--from", "The first day.")],
    last_day: Annotated[date, create_day_option("--to", "The last day, inclusive.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown with the exclusion.")],
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
) -> None:
    """Exclude past or future days of one model. Their results stay. Prints the id."""
    from monitor.cli.context import load_command_settings, open_migrated_store, retry_while_locked
    from monitor.pipeline.exclusions import store_exclusion
    from monitor.pipeline.run import ModelRunner
    from monitor.store.exclusions import Exclusion

    settings = load_command_settings(config)
    model = select_single_model(settings, model_name)
    check_day_order(first_day, last_day)
    if (last_day - first_day).days >= _MAX_EXCLUDED_DAYS:
        raise UsageError(f"--from and --to may span at most {_MAX_EXCLUDED_DAYS:,} days.")
    check_free_text("--reason", reason)
    exclusion = Exclusion(token_hex(4), model.name, first_day, last_day, reason, datetime.now(UTC))
    with open_migrated_store(settings) as store:
        runner = ModelRunner(store)
        retry_while_locked(partial(store_exclusion, runner, model, exclusion))
        print(exclusion.id)
        _update_alerts(runner, model)


@app.command("list")
def print_exclusions(
    config: SubcommandConfigOption = DEFAULT_CONFIG,
    model_name: ModelOption = None,
    output_format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List the exclusions, earliest first."""
    from monitor.cli.context import load_command_settings, query_store
    from monitor.store.exclusions import list_exclusions

    settings = load_command_settings(config)
    names = {model.name for model in settings.select_models(model_name)}
    rows = [
        {
            "id": exclusion.id,
            "model": exclusion.model,
            "from": exclusion.first_day,
            "to": exclusion.last_day,
            "reason": exclusion.reason,
            "created_at": exclusion.created_at.isoformat("T", "seconds"),
        }
        for exclusion in query_store(settings, list_exclusions)
        if exclusion.model in names
    ]
    columns = select_fields("id", "model", "from", "to", "reason")
    print_rows(rows, output_format, columns, "No day is excluded.", [*columns, "created_at"])


@app.command("remove")
def remove_exclusion(
    exclusion_id: Annotated[str, typer.Argument(metavar="ID")],
    config: SubcommandConfigOption = DEFAULT_CONFIG,
) -> None:
    """Remove an exclusion, so that its days count in baselines and alerts again."""
    from monitor.cli.context import (
        load_command_settings,
        open_migrated_store,
        query_store,
        retry_while_locked,
    )
    from monitor.pipeline.exclusions import delete_exclusion
    from monitor.pipeline.run import ModelRunner
    from monitor.store.exclusions import list_exclusions

    settings = load_command_settings(config)
    exclusions = {item.id: item for item in query_store(settings, list_exclusions)}
    if not (exclusion := exclusions.get(exclusion_id)):
        raise UsageError(f"There is no exclusion {exclusion_id!r}. `rocwatch exclude` lists them.")
    (model,) = settings.select_models(exclusion.model)
    with open_migrated_store(settings) as store:
        runner = ModelRunner(store)
        retry_while_locked(partial(delete_exclusion, runner, exclusion))
        _update_alerts(runner, model)


def _update_alerts(runner: ModelRunner, model: Model) -> None:
    """Replay the alerts. The next run of `model` sends the changes."""
    from monitor.cli.context import configure_logging, retry_while_locked
    from monitor.pipeline.exclusions import replay_exclusions

    configure_logging(logging.WARNING)
    try:
        retry_while_locked(partial(replay_exclusions, runner, model))
    except SourceError as error:
        print(f"The change is stored, and the next run applies it. {error}", file=sys.stderr)
