"""Renders the settings file that `init` writes, with a comment on each choice."""

import json
import re
from collections.abc import Iterator
from datetime import date

from monitor.config.model import DEFAULT_FIRST_DAYS
from monitor.config.types import format_duration
from monitor.labels import normalize_label
from monitor.onboarding.baseline_range import BASELINE_DAYS
from monitor.onboarding.column_inference import InferredColumns
from monitor.onboarding.label_delay import DelayProposal, describe_curve
from monitor.onboarding.name_heuristics import rate_column_name
from monitor.onboarding.segment_bins import format_bins
from monitor.segments import escape_control_characters

_CHANNELS_TEMPLATE = """\
# Notification channels. Fill one in, then test it with: rocwatch check --notify
# notify:
#   - {name: chat, apprise: "${SLACK_URL}"}
#   - {name: hook, webhook: "http://localhost:8080/drift"}
"""


def render_settings(
    model_name: str,
    timezone: str,
    url_yaml: str,
    relation: dict[str, str],
    inferred: InferredColumns,
    baseline_range: tuple[date, date],
    delay: DelayProposal,
) -> str:
    """Return the file's text. `url_yaml` is already YAML, and `relation` the rest of `source`."""
    source_lines = [_format_source_entry(key, value) for key, value in relation.items()]
    if inferred.time.has_naive_times:
        comment = "the times have no time zone: change this if they are local"
        source_lines.append(_format_entry(3, "naive_timezone", "UTC", comment))
    lines = [
        "# Proposed by rocwatch init. Review it, then run: rocwatch check",
        _format_entry(0, "timezone", timezone, "the time zone of day boundaries"),
        "models:",
        f"  - name: {format_yaml_scalar(model_name)}",
        "    source:",
        f"      url: {url_yaml}",
        *source_lines,
        *_render_columns(inferred),
        *_render_labels(inferred),
        *_render_segments(inferred),
        *_render_features(inferred),
        *_render_baseline(inferred, baseline_range),
        *_render_label_options(inferred, delay),
        "",
        _CHANNELS_TEMPLATE,
    ]
    return "\n".join(lines)


def format_yaml_scalar(text: str) -> str:
    """Return YAML that the settings loader reads back as exactly `text`."""
    if re.fullmatch(r"\w[\w./-]*", text) and text.lower() not in ("null", "yes", "no"):
        return text
    return json.dumps(text.replace("${", "$${"), ensure_ascii=not text.isprintable())


def _format_source_entry(key: str, value: str) -> str:
    """Return a query of several lines as a literal block, so that it stays editable."""
    lines = value.strip().replace("${", "$${").split("\n")
    if key != "query" or len(lines) == 1 or not all(map(str.isprintable, lines)):
        return _format_entry(3, key, value)
    return "\n        ".join(["      query: |-", *lines])


def _render_columns(inferred: InferredColumns) -> Iterator[str]:
    yield "    columns:"
    times = inferred.time.present_values
    example = f", such as {times[0][:40]}" if len(times) else ""
    yield _format_entry(3, "time", inferred.time.name, f"when the row was scored{example}")
    if inferred.score:
        scores = inferred.score.numbers.drop_nulls().sort()
        comment = f"from {scores[0]:.3g} to {scores[-1]:.3g} in the sample" if len(scores) else ""
        yield _format_entry(3, "score", inferred.score.name, comment)
    else:
        yield "      classes:  # each label, and the column of its score"
        for label, column_name in inferred.classes.items():
            yield _format_entry(4, format_yaml_scalar(label), column_name)
    yield _format_entry(3, "label", inferred.label.name, "the ground truth; NULL until known")
    if inferred.label_time:
        yield _format_entry(3, "label_time", inferred.label_time.name, "when the label was known")
    elif inferred.possible_label_time:
        comment = "if this is when the label was known"
        yield _format_entry(3, "# label_time", inferred.possible_label_time.name, comment)
    if inferred.version:
        comment = "each version has its own results, baseline and alerts"
        yield _format_entry(3, "version", inferred.version.name, comment)
    if inferred.threshold:
        comment = "the decision threshold of each row"
        yield _format_entry(3, "threshold", inferred.threshold.name, comment)
    if id_column := inferred.repeated_rows.id_column:
        if inferred.repeated_rows.count:
            yield _format_entry(3, "id", id_column.name, "rows that repeat it count once")
        else:
            yield _format_entry(3, "# id", id_column.name, "if a prediction can be logged twice")
    if weight := inferred.weight:
        if rate_column_name(weight.name, "weight") > 1:
            yield _format_entry(3, "weight", weight.name, "sampling weights")
        else:
            yield _format_entry(3, "# weight", weight.name, "if these are sampling weights")
    if inferred.entity:
        comment = "it repeats: set this if its rows on one day are not independent"
        yield _format_entry(3, "# entity", inferred.entity.name, comment)
    if inferred.challengers:
        names = [column.name for column in inferred.challengers]
        comment = "if these are other models' scores for the same rows"
        yield _format_entry(3, "# challengers", names, comment)


def _render_labels(inferred: InferredColumns) -> Iterator[str]:
    if inferred.binary_labels:
        positive, negative = inferred.binary_labels
        if {normalize_label(positive), normalize_label(negative)} == {"0", "1"}:
            positive, negative = normalize_label(positive), normalize_label(negative)
        yield _format_entry(2, "positive_label", positive, "the class that the model detects")
        yield _format_entry(2, "negative_label", negative)
    is_higher = json.dumps(inferred.higher_is_positive)
    yield _format_entry(2, "higher_is_positive", is_higher, "false if a low score means positive")
    if inferred.unknown_labels:
        labels = ", ".join(label[:40] for label in inferred.unknown_labels[:10])
        yield escape_control_characters(
            f"    # Rows with these labels will count as invalid, unless they are in "
            f"labels.pending_values: {labels}"
        )


def _render_baseline(inferred: InferredColumns, baseline_range: tuple[date, date]) -> Iterator[str]:
    if inferred.version:
        yield "    # Each version is compared with its predecessor, then with its own first days."
        yield f"    baseline: {{first: {DEFAULT_FIRST_DAYS.days}d}}"
        return
    yield "    # Later days are compared with these: the first with enough labels. Choose days on"
    yield f"    # which the model was healthy, {BASELINE_DAYS} if you can."
    yield f"    baseline: {{start: {baseline_range[0]}, end: {baseline_range[1]}}}"


def _render_label_options(inferred: InferredColumns, proposal: DelayProposal) -> Iterator[str]:
    yield "    # A day waits for `delay`, and is then recomputed for `revisit` as labels arrive."
    if proposal.curve:
        yield f"    # Arrival of {describe_curve(proposal.curve)}."
    delay, revisit = map(format_duration, (proposal.delay, proposal.revisit))
    if not inferred.pending_labels:
        yield f"    labels: {{delay: {delay}, revisit: {revisit}}}"
        return
    yield from ("    labels:", f"      delay: {delay}", f"      revisit: {revisit}")
    yield _format_entry(3, "pending_values", inferred.pending_labels, "read as not labelled yet")


def _render_segments(inferred: InferredColumns) -> Iterator[str]:
    yield "    # Each value is tested separately. A list, [a, b], is a segment combination."
    yield "    segments:" if inferred.segments or inferred.optional_segments else "    segments: []"
    for prefix, columns in (("-", inferred.segments), ("# -", inferred.optional_segments)):
        for column in columns:
            entry = format_yaml_scalar(column.name)
            if edges := inferred.bins.get(column.name):
                entry = f"{{column: {entry}, bins: {format_bins(edges)}}}"
            yield f"      {prefix} {entry}  # {column.distinct_count} values seen"


def _render_features(inferred: InferredColumns) -> Iterator[str]:
    if not inferred.features and not inferred.feature_exclusions:
        return
    yield "    # The model's inputs, checked for drift each morning without labels."
    yield "    features:"
    for column in inferred.features:
        yield f"      - {format_yaml_scalar(column.name)}"
    for name, reason in inferred.feature_exclusions.items():
        yield f"      # - {format_yaml_scalar(name)}  # left out: it {reason}"


def _format_entry(depth: int, key: str, value: str | list[str], comment: str = "") -> str:
    """Return a `key: value` line, indented by `depth` levels."""
    if isinstance(value, list):
        value_yaml = f"[{', '.join(map(format_yaml_scalar, value))}]"
    else:
        value_yaml = format_yaml_scalar(value)
    line = f"{'  ' * depth}{key}: {value_yaml}"
    return f"{line}  # {escape_control_characters(comment)}" if comment else line
