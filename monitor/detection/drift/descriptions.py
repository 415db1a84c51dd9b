"""Describes drift in plain values: what changed, where, and against what."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from monitor.detection.drift.findings import Finding
from monitor.detection.drift.grouping import FindingGroup
from monitor.detection.drift.metrics import DriftMetric
from monitor.detection.drift.summaries import Statistic
from monitor.detection.formatting import format_share, format_truncated_list
from monitor.detection.types import AlertDetails, AlertKind
from monitor.segments import escape_control_characters, format_series_name
from monitor.stats.arrays import Floats
from monitor.stats.histograms import Bins, CategoryBins, NumericBins, convert_to_shares

_MAX_LISTED_NAMES = 8
_MAX_CATEGORY_LENGTH = 40


def build_details(
    finding: Finding,
    others: Sequence[Finding],
    unlisted_ids: Sequence[int],
    score_change: Finding | None,
) -> AlertDetails:
    """Return the details of an alert about `finding`, with notes on `score_change` and `others`."""
    reason, *notes = _describe_finding(finding)
    if score_change:
        notes += _describe_finding(score_change)
    if names := [other.series.name for other in others if other.series.segment]:
        listed = format_truncated_list(names, _MAX_LISTED_NAMES, len(unlisted_ids))
        notes.append(f"Segments that also show it: {listed}.")
    return AlertDetails(str(finding.test.day), reason, notes=notes)


def describe_other_topics(groups: Sequence[FindingGroup]) -> list[str]:
    """Return a sentence with the features or classes of the groups after the first, if any."""
    first, *topics = dict.fromkeys(group.primary.topic for group in groups)
    names = [topic.feature or topic.class_name for topic in topics]
    if not (escaped := [escape_control_characters(name) for name in names if name]):
        return []
    noun = "features" if first.feature else "classes"
    listed = format_truncated_list(escaped, _MAX_LISTED_NAMES)
    return [f"Other {noun} that drifted on {groups[0].primary.test.day}: {listed}."]


def list_bin_labels(bins: Bins) -> list[str]:
    """Return the name of each bin that `bins.merge_outer_bins` leaves."""
    if isinstance(bins, CategoryBins):
        return [*bins.categories, "(other)", "(unseen)", "NULL"]
    edges = _format_numbers(*bins.edges[1:-1])
    if not edges:
        return ["any value", "NULL"]
    return [
        f"≤ {edges[0]}",
        *(f"{low} to {high}" for low, high in pairwise(edges)),
        f"> {edges[-1]}",
        "NULL",
    ]


def _describe_finding(finding: Finding) -> list[str]:
    """Return a sentence about the main change, then any about the decisions that it changes."""
    segment = finding.series.segment
    location = f" in {format_series_name(segment)}" if segment else ""
    day = finding.test.day
    if finding.topic.kind is AlertKind.VOLUME:
        expected = f"about {finding.expected_row_count:,.0f} expected"
        if not finding.row_count:
            return [f"There are no rows{location} on {day}, against {expected}."]
        direction = "fell" if finding.changes[DriftMetric.VOLUME] < 0 else "rose"
        return [
            f"Rows{location} {direction} to {finding.row_count:,} on {day}, against {expected}."
        ]
    sentences = [_describe_change(finding, next(iter(finding.changes)), location)]
    if DriftMetric.PREDICTED_POSITIVE_SHARE in finding.changes:
        sentences.append(_describe_decisions(finding, location))
    return list(dict.fromkeys(sentences))


def _describe_change(finding: Finding, metric: DriftMetric, location: str) -> str:
    topic, bins = finding.topic, finding.bins
    name = "The score"
    if topic.feature is not None:
        name = escape_control_characters(topic.feature)
    elif topic.class_name is not None:
        name = f"The score of class {escape_control_characters(topic.class_name)}"
    shares = np.array([convert_to_shares(finding.counts), finding.history_shares])
    if metric is DriftMetric.NULL_SHARE:
        return f"{name} is NULL {_format_row_shares(shares[:, -1], location)}."
    if metric is DriftMetric.DEPENDENCE:
        value, reference_value = finding.compare_statistic(Statistic.DEPENDENCE)
        return (
            f"{name} no longer matches the other features of its rows{location}, as after a wrong "
            f"join: its correlation with them is {value:.2f}, against {reference_value:.2f}."
        )
    if isinstance(bins, CategoryBins):
        is_unseen = metric is DriftMetric.UNSEEN_SHARE
        index = bins.unseen_indices[0] if is_unseen else _find_largest_change(shares)
        row_shares = _format_row_shares(shares[:, index], location)
        return f"{name} {_describe_category(bins, index)} {row_shares}."
    mean, history_mean = _format_numbers(*finding.compare_statistic(Statistic.MEAN))
    if finding.is_constant and not len(finding.history_rows):
        return f"{name} has been constant at {mean}{location} since this version started."
    if finding.is_constant:
        return f"{name} is constant at {mean}{location}, against a mean of {history_mean}."
    means = f"has a mean of {mean}{location}, against {history_mean}"
    match metric:
        case DriftMetric.UNSEEN_SHARE:
            unseen = _format_row_shares(shares[:, bins.unseen_indices].sum(axis=1), "")
            return f"{name} {means}. It is far outside the baseline's range {unseen}."
        case DriftMetric.LEVEL:
            return f"{name} {means}."
        case DriftMetric.SPREAD | DriftMetric.RANGE:
            is_range = metric is DriftMetric.RANGE
            statistic = Statistic.RANGE if is_range else Statistic.WINSORIZED_SD
            spread, history_spread = _format_numbers(*finding.compare_statistic(statistic))
            noun = "range" if is_range else "standard deviation"
            return f"{name} {means}, and a {noun} of {spread}, against {history_spread}."
        case DriftMetric.PREDICTED_POSITIVE_SHARE:
            return _describe_decisions(finding, location)
    shape = _describe_shape(bins, shares, location)
    return f"{name} {shape}. Its mean is {mean}, against {history_mean}."


def _describe_decisions(finding: Finding, location: str) -> str:
    share, reference_value = map(
        format_share, finding.compare_statistic(Statistic.PREDICTED_POSITIVE_SHARE)
    )
    return f"{share} of rows{location} are predicted positive, against {reference_value}."


def _find_largest_change(shares: Floats) -> int:
    return int(np.abs(shares[0, :-1] - shares[1, :-1]).argmax())


def _describe_category(bins: CategoryBins, index: int) -> str:
    if index in bins.unseen_indices:
        return "has values that the baseline never had"
    if index == len(bins.categories):
        return "has rare values"
    return f'is "{escape_control_characters(bins.categories[index][:_MAX_CATEGORY_LENGTH])}"'


def _describe_shape(bins: NumericBins, shares: Floats, location: str) -> str:
    """Describe the range of adjacent bins whose share has risen the most."""
    cumulative = np.cumsum(np.pad(bins.merge_outer_bins(shares)[:, :-1], ((0, 0), (1, 0))), axis=1)
    excess = cumulative[0] - cumulative[1]
    rises = np.triu(excess - excess[:, None] + 1, k=1)
    start, stop = np.unravel_index(rises.argmax(), rises.shape)
    low, high = _format_numbers(bins.edges[start], bins.edges[stop])
    bounds = [f"above {low}"] * bool(start) + [f"up to {high}"] * bool(stop < len(bins.edges) - 1)
    row_shares = _format_row_shares(cumulative[:, stop] - cumulative[:, start], location)
    return f"is {' and '.join(bounds) or 'not NULL'} {row_shares}"


def _format_row_shares(shares: Floats, location: str) -> str:
    return f"in {format_share(shares[0])} of rows{location}, against {format_share(shares[1])}"


def _format_numbers(*values: float) -> list[str]:
    """Return `values` with three significant digits, or as many more as tell them apart."""
    candidates = [[_format_number(value, digits) for value in values] for digits in (3, 5, 8)]
    return next((texts for texts in candidates if len(set(texts)) == len(texts)), candidates[0])


def _format_number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"
