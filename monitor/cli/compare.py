"""The `compare` command."""

import math
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.cli.options import DEFAULT_CONFIG, FormatOption, IgnoredConfigOption, OutputFormat
from monitor.cli.output import (
    TableColumns,
    format_row_segment,
    print_rows,
    print_warning,
    select_fields,
)
from monitor.errors import RocwatchError, SourceError, UsageError

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.detection.challengers.gate import GateOptions, PairedTest

_GATE_FAILED_EXIT_CODE = 3
# The flag that stands for each setting in the messages of the settings and the source reader.
_FLAGS = {
    "columns.challengers": "--challenger",
    **{f"columns.{name}": f"--{name}" for name in ("score", "label", "weight", "entity", "id")},
    "positive_label": "--positive-label",
    "negative_label": "--negative-label",
    "labels.pending_values": "--pending-value",
    "alerts.min_class_count": "--min-class-count",
    "max_segments": "--max-segments",
}
_SETTING_PATTERN = re.compile(rf"(?<![\w'/])({'|'.join(map(re.escape, _FLAGS))})(?![\w'])")


def _create_column_option(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="COLUMN", help=help)


def compare_file(
    file_pattern: Annotated[
        str, typer.Argument(metavar="FILE", help="A Parquet, CSV or JSON file, or a quoted glob.")
    ],
    challengers: Annotated[
        list[str], _create_column_option("--challenger", "Another model's scores. Repeatable.")
    ],
    max_auc_loss: Annotated[
        float | None,
        typer.Option(
            "--fail-if-worse",
            metavar="DELTA",
            help="Exit with 3 if a challenger is significantly worse, by more than DELTA in AUC, "
            "overall or in a segment.",
        ),
    ] = None,
    score: Annotated[str, _create_column_option("--score", "The champion's scores.")] = "score",
    label: Annotated[str, _create_column_option("--label", "The labels.")] = "label",
    segments: Annotated[
        list[str] | None,
        _create_column_option("--segment", "Also test each value. Repeatable; A,B combines two."),
    ] = None,
    weight: Annotated[str | None, _create_column_option("--weight", "Sampling weights.")] = None,
    entity: Annotated[
        str | None, _create_column_option("--entity", "Rows that share it are not independent.")
    ] = None,
    id_column: Annotated[
        str | None, _create_column_option("--id", "Rows that repeat it count once.")
    ] = None,
    positive_label: Annotated[str, typer.Option(metavar="VALUE", help="The positive class.")] = "1",
    negative_label: Annotated[str, typer.Option(metavar="VALUE", help="The negative class.")] = "0",
    pending_values: Annotated[
        list[str] | None,
        typer.Option("--pending-value", metavar="VALUE", help="Not labelled yet. Repeatable."),
    ] = None,
    higher_is_positive: Annotated[
        bool,
        typer.Option("--higher-is-positive/--lower-is-positive", help="The scores' direction."),
    ] = True,
    alpha: Annotated[
        float, typer.Option(metavar="LEVEL", help="The two-sided level of the overall tests.")
    ] = 0.05,
    segment_alpha: Annotated[
        float, typer.Option(metavar="LEVEL", help="The level that all segments' tests share.")
    ] = 0.01,
    min_class_count: Annotated[
        int, typer.Option(metavar="ROWS", help="The rows of each class that a test needs.")
    ] = 10,
    max_missing_share: Annotated[
        float,
        typer.Option(
            "--max-missing",
            metavar="SHARE",
            help="The share of labelled rows without a challenger's score that the gate accepts.",
        ),
    ] = 0.01,
    max_segments: Annotated[
        int, typer.Option(metavar="COUNT", help="The limit on the number of segments.")
    ] = 20_000,
    output_format: FormatOption = OutputFormat.TABLE,
    config: IgnoredConfigOption = DEFAULT_CONFIG,
) -> None:
    """Test challengers against the champion on a file, by the paired DeLong test."""
    _check_range("--fail-if-worse", max_auc_loss or 0.0, is_open=False)
    _check_range("--max-missing", max_missing_share, is_open=False)
    _check_range("--alpha", alpha, is_open=True)
    _check_range("--segment-alpha", segment_alpha, is_open=True)
    from monitor.detection.challengers.gate import GateOptions, run_paired_tests
    from monitor.source.files.whole_file import read_whole_file

    model = _build_model(
        columns={
            "score": score,
            "label": label,
            "challengers": list(dict.fromkeys(challengers)),
            "weight": weight,
            "entity": entity,
            "id": id_column,
        },
        segments=[columns.split(",") for columns in segments or ()],
        positive_label=positive_label,
        negative_label=negative_label,
        labels={"pending_values": pending_values},
        higher_is_positive=higher_is_positive,
        alerts={"min_class_count": min_class_count},
        max_segments=max_segments,
    )
    try:
        groups = read_whole_file(model, file_pattern)
    except SourceError as error:
        raise SourceError(_replace_setting_names(str(error))) from None
    if groups.is_empty():
        raise SourceError(f"{file_pattern!r} has no rows.")
    gate = GateOptions(alpha, segment_alpha, max_auc_loss, max_missing_share)
    tests = run_paired_tests(model, groups, gate)
    print_rows(tests, output_format, _build_table_columns())
    _report_conclusions(tests, model, gate, output_format)


def _check_range(flag: str, value: float, is_open: bool) -> None:
    if math.isnan(value) or not 0 <= value <= 1 or (is_open and value in (0, 1)):
        bounds = "above 0 and below 1" if is_open else "from 0 to 1"
        raise UsageError(f"{flag} must be {bounds}; got {value:g}.")


def _build_model(**settings: Any) -> Model:
    from pydantic import ValidationError

    from monitor.source.files.whole_file import build_file_model

    try:
        return build_file_model(settings)
    except ValidationError as error:
        failure = error.errors()[0]
        path = ".".join(map(str, failure["loc"][:2]))
        flag = "--segment" if path.startswith("segments") else _FLAGS.get(path, "arguments")
        cause = _replace_setting_names(failure["msg"].removeprefix("Value error, "))
        raise UsageError(f"Invalid {flag}: {cause}.") from None


def _replace_setting_names(message: str) -> str:
    message = _SETTING_PATTERN.sub(lambda match: _FLAGS[match[0]], message)
    return message.replace("(segments)", "(--segment)").replace("from segments", "from --segment")


def _build_table_columns() -> TableColumns:
    from monitor.detection.challengers.descriptions import format_gain_interval

    return {
        **select_fields("challenger"),
        "segment": format_row_segment,
        **select_fields("n_pos", "n_neg", "auc", "challenger_auc"),
        "auc_gain": lambda row: row["difference"] and -row["difference"],
        "gain_interval": format_gain_interval,
        **select_fields("p_value", "p_adjusted", "conclusion"),
    }


def _report_conclusions(
    tests: Sequence[PairedTest], model: Model, gate: GateOptions, output_format: OutputFormat
) -> None:
    """Print which model is better, and exit with the gate's status."""
    from monitor.detection.challengers import descriptions as gate_descriptions

    # JSON and CSV stay parsable.
    stream = sys.stdout if output_format is OutputFormat.TABLE else sys.stderr
    failures = list(gate_descriptions.describe_failures(tests, gate))
    errors = list(gate_descriptions.describe_errors(tests, model, gate))
    lines = [*gate_descriptions.describe_challengers(tests, model), *failures]
    if gate.max_auc_loss is not None and not failures and not errors:
        lines.append(f"The gate passes: no significant loss of AUC exceeds {gate.max_auc_loss:g}.")
    print("", *lines, sep="\n", file=stream, flush=True)
    for warning in gate_descriptions.list_warnings(tests, model):
        print_warning(warning)
    if failures:
        sys.stderr.writelines(f"{error}\n" for error in errors)
        raise typer.Exit(_GATE_FAILED_EXIT_CODE)
    if errors:
        raise RocwatchError("\n".join(errors))
