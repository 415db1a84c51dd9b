"""The `init` command."""

from datetime import timedelta
from shlex import quote
from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import DEFAULT_CONFIG, ConfigOption
from monitor.errors import UsageError


def write_initial_settings(
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as postgresql://me@host/db.")],
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="A table, a view or a SELECT. On DuckDB, also 'logs/*.parquet'."
        ),
    ],
    config: ConfigOption = DEFAULT_CONFIG,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The model's name.")] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="When a row was scored.")] = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help="The model's score.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The ground truth.")] = None,
    positive_label: Annotated[
        str | None, Option(metavar="VALUE", help="The class that the model detects.")
    ] = None,
    negative_label: Annotated[str | None, Option(metavar="VALUE", help="The other label.")] = None,
    lower_is_positive: Annotated[
        bool, Option("--lower-is-positive", help="A low score means positive, as in credit scores.")
    ] = False,
    segments: Annotated[
        list[str] | None,
        Option("--segment", metavar="COLUMN", help="A column to split by. Repeatable."),
    ] = None,
    bins: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=EDGES", help="A numeric segment, as amount=10,50,200. Repeatable."),
    ] = None,
    features: Annotated[
        list[str] | None,
        Option("--feature", metavar="COLUMN", help="An input to watch for drift. Repeatable."),
    ] = None,
    version: Annotated[str | None, Option(metavar="COLUMN", help="The model's version.")] = None,
    threshold: Annotated[
        str | None, Option(metavar="COLUMN", help="The decision threshold of each row.")
    ] = None,
    label_time: Annotated[
        str | None, Option(metavar="COLUMN", help="When a row's label became known.")
    ] = None,
    label_delay: Annotated[
        str | None, Option(metavar="DURATION", help="How long labels take, such as 60d.")
    ] = None,
    ignored: Annotated[
        list[str] | None,
        Option("--ignore", metavar="COLUMN", help="A column to give no role. Repeatable."),
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="Such as %m/%d/%Y, where it is not detected.")
    ] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="The time zone of a day.")] = "UTC",
) -> None:
    """Sample a table and write a commented settings file for it."""
    file_exists_error = UsageError(
        f"{config} exists, and init never overwrites. Name another file with -c."
    )
    if config.exists():
        raise file_exists_error
    from monitor.onboarding.column_inference import ColumnOverrides
    from monitor.onboarding.initial_settings import draft_settings

    overrides = ColumnOverrides(
        time=time,
        score=score,
        label=label,
        positive_label=positive_label,
        negative_label=negative_label,
        higher_is_positive=not lower_is_positive,
        segments=segments or (),
        time_format=time_format,
        version=version,
        threshold=threshold,
        label_time=label_time,
        features=features or (),
        bins=dict(map(_parse_bins, bins or ())),
        ignored=ignored or (),
    )
    delay = None if label_delay is None else _parse_label_delay(label_delay)
    text, notes = draft_settings(url, table, overrides, name, timezone, config.parent, delay)
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise file_exists_error from None
    except OSError as error:
        raise UsageError(f"Cannot write {config}: {error.strerror}.") from None
    config_flag = "" if config == DEFAULT_CONFIG else f" -c {quote(str(config))}"
    print(f"Wrote {config}.", *notes, f"Next: rocwatch check{config_flag}", sep="\n")


def _parse_bins(text: str) -> tuple[str, tuple[float, ...]]:
    from monitor.config.options import BinnedColumn

    column, _, edges = text.rpartition("=")
    try:
        return column, BinnedColumn.model_validate(
            {"column": column, "bins": edges.split(",")}
        ).bins
    except ValueError:
        raise UsageError(
            f"--bins {text!r} must be a column and ascending numbers, such as amount=10,50,200."
        ) from None


def _parse_label_delay(text: str) -> timedelta:
    from monitor.config.types import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--label-delay {error}.") from None
