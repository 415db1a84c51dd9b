"""Options that several commands share, and their validation."""

from collections.abc import Sequence
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.errors import UsageError
from monitor.segments import Segment, compute_series_id

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.settings import Settings

DEFAULT_CONFIG = Path("rocwatch.yaml")
_MAX_FREE_TEXT_CHARACTERS = 10_000


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def create_day_option(flag: str, help: str) -> Any:
    return typer.Option(flag, parser=_parse_day_option, metavar="DAY", help=help)


def _parse_day_option(text: str) -> date:
    from monitor.config.types import parse_day

    try:
        return parse_day(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


ConfigOption = Annotated[
    Path,
    typer.Option(
        "-c", "--config", envvar="ROCWATCH_CONFIG", metavar="FILE", help="The settings file."
    ),
]
# Without `envvar`, which would take precedence over a -c before the subcommand.
SubcommandConfigOption = Annotated[
    Path, typer.Option("-c", "--config", metavar="FILE", help="The settings file.")
]
# Every command accepts -c, including those that read no settings.
IgnoredConfigOption = Annotated[Path, typer.Option("-c", "--config", hidden=True)]
FormatOption = Annotated[OutputFormat, typer.Option("--format", help="The output format.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Only this model.")
]
ModelVersionOption = Annotated[
    str | None,
    typer.Option("--model-version", metavar="VERSION", help="Only this value of columns.version."),
]
FirstDayOption = Annotated[
    date | None, create_day_option("--from", "The first day, as YYYY-MM-DD.")
]
LastDayOption = Annotated[date | None, create_day_option("--to", "The last day, inclusive.")]
SegmentOption = Annotated[
    list[str] | None,
    typer.Option(
        "--segment",
        metavar="COL=VALUE",
        help="Repeat it for a segment combination. COL alone means NULL.",
    ),
]
ListenOption = Annotated[
    str | None,
    typer.Option("--listen", metavar="HOST:PORT", help="Overrides the listen setting."),
]


def select_single_model(settings: Settings, model_name: str | None) -> Model:
    model, *other_models = settings.select_models(model_name)
    if other_models:
        raise UsageError("The settings have several models: choose one with --model.")
    return model


def check_class_name(model: Model, class_name: str | None) -> None:
    if class_name not in (model.columns.classes or [None]):
        classes = ", ".join(model.columns.classes) or "none"
        raise UsageError(f"--class must name one of the model's classes, which are: {classes}.")


def parse_segment(pairs: Sequence[str] | None, models: Sequence[Model]) -> Segment:
    """Convert the `COL=VALUE` arguments of --segment to a segment. No argument means overall."""
    segment_columns = dict.fromkeys(name for model in models for name in model.segment_columns)
    partitions = [pair.partition("=") for pair in pairs or ()]
    segment = {column: value if separator else None for column, separator, value in partitions}
    for column in segment:
        if column not in segment_columns:
            valid_columns = ", ".join(segment_columns) or "none"
            raise UsageError(
                f"{column!r} is not a segment column. The settings have: {valid_columns}."
            )
    if len(segment) < len(partitions):
        raise UsageError("--segment names a column twice.")
    return segment


def list_series_ids(model: Model, model_keys: Sequence[str], segment: Segment) -> list[int] | None:
    """Return the ids of `segment` in each key and class, or None, for all, without --segment."""
    class_names = None, *model.columns.classes
    series_ids = [
        compute_series_id(key, segment, name) for key in model_keys for name in class_names
    ]
    return series_ids if segment else None


def check_day_order(first_day: date | None, last_day: date | None) -> None:
    if first_day and last_day and first_day > last_day:
        raise UsageError(f"--from {first_day} is after --to {last_day}.")


def check_free_text(name: str, text: str) -> None:
    """Raise UsageError unless `text`, the value of the argument `name`, can be stored."""
    if not text.strip():
        raise UsageError(f"{name} must not be empty.")
    if len(text) > _MAX_FREE_TEXT_CHARACTERS:
        raise UsageError(
            f"{name} has {len(text):,} characters. The limit is {_MAX_FREE_TEXT_CHARACTERS:,}."
        )
    # Python decodes an argument's invalid bytes to surrogates, which no database accepts.
    if any("\ud800" <= char <= "\udfff" for char in text):
        raise UsageError(f"{name} is not valid UTF-8 text.")


def forward_options_to_subcommand(context: typer.Context) -> bool:
    """Make a group's option values its subcommand's defaults. Return whether there is one."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: context.params}
    return bool(context.invoked_subcommand)
