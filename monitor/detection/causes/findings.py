"""The fields and sentences that report a slice analysis. The fields' names are stored."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from monitor.detection.causes.slice_analysis import Outcome
from monitor.detection.formatting import format_share, format_truncated_list
from monitor.segments import escape_control_characters, format_series_name, format_version
from monitor.stats.slices.association import AssociationLoss
from monitor.stats.slices.bins import Condition
from monitor.stats.slices.confirmation import Slice
from monitor.stats.slices.shifts import FeatureShift

Fields = Mapping[str, Any]

FINDING_VERSION = 1
_MAX_NOTED_FEATURES = 3
_MAX_PLAIN_EXPONENT = 15


def serialize_slice(item: Slice) -> dict[str, Any]:
    return {
        "description": describe_conditions(item.conditions),
        "conditions": [condition.to_json() for condition in item.conditions],
        "row_share": item.row_share,
        "drop_share": item.drop_share,
        "auc": item.auc,
        "baseline_auc": item.baseline_auc,
        "other_auc": item.other_auc,
        "other_baseline_auc": item.other_baseline_auc,
    }


def serialize_shift(shift: FeatureShift) -> dict[str, Any]:
    return {
        "feature": shift.condition.column,
        "description": describe_conditions([shift.condition]),
        "in_slice": shift.is_in_slice,
        "distance": shift.distance,
        "row_share": shift.share,
        "baseline_row_share": shift.baseline_share,
    }


def serialize_association_loss(loss: AssociationLoss, is_in_slice: bool) -> dict[str, Any]:
    return {
        "feature": loss.feature,
        "description": f"{escape_control_characters(loss.feature)} no longer predicts the label",
        "in_slice": is_in_slice,
        "auc": loss.auc,
        "baseline_auc": loss.baseline_auc,
    }


def deserialize_conditions(fields: Fields) -> list[Condition]:
    return [Condition.from_json(condition) for condition in fields["conditions"]]


def describe_conditions(conditions: Iterable[Condition]) -> str:
    """Return a single line such as `amount ≥ 500 and device=ios`."""
    return " and ".join(map(_describe_condition, conditions))


def describe_slice(fields: Fields) -> str:
    """Return a sentence such as "device=ios: 9% of rows and 85% of the drop; AUC 0.91 to 0.62."."""
    text = f"{fields['description']}: {format_share(fields['row_share'])} of rows"
    if fields["drop_share"] is not None:
        text += f" and {format_share(fields['drop_share'])} of the drop"
    if fields["auc"] is None:
        return f"{text}."
    if fields["baseline_auc"] is None:
        return f"{text}; AUC {fields['auc']:.2f}, and none in the baseline."
    return f"{text}; AUC {fields['baseline_auc']:.2f} to {fields['auc']:.2f}."


def describe_shifts(features: Sequence[Fields], slice_name: str) -> list[str]:
    """Return a sentence on the features that moved in a slice alone, and one on the others."""
    sentences = []
    for is_in_slice in (True, False):
        shifts = [fields for fields in features if fields["in_slice"] == is_in_slice]
        if not shifts:
            continue
        items = [
            f"{escape_control_characters(shift['feature'])} ({shift['description']}: "
            f"{format_share(shift['baseline_row_share'])} to {format_share(shift['row_share'])} "
            "of rows)"
            for shift in shifts
        ]
        listed = format_truncated_list(items, _MAX_NOTED_FEATURES)
        location = f" in {slice_name}" if is_in_slice else ""
        sentences.append(f"Features that moved{location}: {listed}.")
    return sentences


def describe_outcome(outcome: str, scope: str) -> str | None:
    """Return the sentence for an analysis that names no slice. `scope` is a segment, or empty."""
    location = f" in {scope}" if scope else ""
    sentences: dict[str, str] = {
        Outcome.EVERYWHERE: f"No slice stands out: the drop is everywhere{location}.",
        Outcome.TOO_LITTLE_DATA: f"Too few labelled rows{location} to single out a slice.",
        Outcome.FAILED: "The search for a slice did not finish. Run rocwatch explain for it.",
        Outcome.NO_BASELINE: "The baseline's rows are gone, so no slice can be compared with them.",
        Outcome.NO_DROP: f"No significant AUC drop{location}, and no slice that got worse.",
    }
    return sentences.get(outcome)


def build_notes(finding: Fields, named_columns: Collection[str] = ()) -> list[str]:
    """Return the sentences of `finding`. The alert already names a segment of `named_columns`."""
    scope = format_series_name(finding["segment"]) if finding["segment"] else ""
    slices, notes = finding["slices"], list[str]()
    for fields in slices:
        if {condition["column"] for condition in fields["conditions"]} != set(named_columns):
            label = "Further slice" if notes else "Slice"
            notes.append(f"{label}{f' in {scope}' if scope else ''}: {describe_slice(fields)}")
    if sentence := describe_outcome(finding["outcome"], scope):
        notes.append(sentence)
    slice_name = slices[0]["description"] if slices else scope
    notes += describe_shifts(finding["features"], slice_name)
    if losses := finding["weakened_features"][:_MAX_NOTED_FEATURES]:
        items = (
            f"{escape_control_characters(loss['feature'])} (its own AUC "
            f"{loss['baseline_auc']:.2f} to {loss['auc']:.2f})"
            for loss in losses
        )
        location = f" in {slice_name}" if slice_name else ""
        notes.append(f"Features that no longer predict the label{location}: {'; '.join(items)}.")
    if finding["onset"] and finding["outcome"] in (Outcome.SLICE, Outcome.EVERYWHERE):
        notes.append(f"Estimated first day: {finding['onset']}.")
    if change := finding["version_change"]:
        version, previous = map(format_version, (change["version"], change["previous"]))
        notes.append(f"Version {version} started on {change['day']}, after {previous}.")
    return notes


def _describe_condition(condition: Condition) -> str:
    column = escape_control_characters(condition.column)
    if condition.values:
        names = [format_series_name({condition.column: value}) for value in condition.values]
        if len(names) == 1:
            return names[0]
        return f"{column} in ({', '.join(name.removeprefix(f'{column}=') for name in names)})"
    if condition.min is None:
        # Without bounds, it stands for the values that have no bin of their own.
        is_other = condition.max is None
        return f"other {column}" if is_other else f"{column} < {format_number(condition.max or 0)}"
    if condition.max is None:
        return f"{column} ≥ {format_number(condition.min)}"
    return f"{format_number(condition.min)} ≤ {column} < {format_number(condition.max)}"


def format_number(number: float) -> str:
    """Return the shortest numeral that reads back as `number`."""
    if number and not 1e-6 <= abs(number) < 10**_MAX_PLAIN_EXPONENT:
        return repr(float(number))
    return np.format_float_positional(number + 0.0, trim="-")
