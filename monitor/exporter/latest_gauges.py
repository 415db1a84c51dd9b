"""The gauges of the latest day that has ended: volume, versions, drift and the estimated AUC."""

from collections.abc import Iterator

from monitor.config.calendar import get_day_start
from monitor.detection.types import AlertKind
from monitor.exporter.model_snapshot import ModelSnapshot
from monitor.exporter.samples import (
    Sample,
    build_model_labels,
    build_result_labels,
    build_segment_labels,
)

LATEST_DAY_HELP_TEXTS = {
    # For each exported segment.
    "latest_day_rows": "Rows of the latest day that has ended, without duplicates.",
    "estimated_auc": "The AUC that the latest day is expected to have with complete labels.",
    "estimated_auc_ci_low": "Lower bound of the estimated AUC's 95% interval.",
    "estimated_auc_ci_high": "Upper bound of the estimated AUC's 95% interval.",
    "estimate_unreliable": "1 if score or feature drift makes the estimated AUC unreliable.",
    "score_psi": "Population stability index of the latest day's scores against the baseline.",
    "predicted_positive_ratio": "Share of the latest day's valid rows that are predicted positive.",
    # For each feature and exported segment.
    "feature_psi": "Population stability index of a feature on the latest day.",
    "feature_null_ratio": "Share of the latest day's rows in which a feature is NULL.",
    # Overall.
    "latest_day_expected_rows": "The rows that the volume check expected on the latest day.",
    "score_bin_ratio": "The score histogram of the latest day, and of the baseline.",
    "latest_day_timestamp_seconds": "Start of the latest day that has ended and has been read.",
    # For each exported version.
    "version_row_ratio": "A version's share of the rows of the newest day that has any.",
    "version_start_timestamp_seconds": "Start of the day on which a version began or resumed.",
}
# The result's field that each gauge exports.
_RESULT_FIELDS = {
    "estimated_auc": "estimated_auc",
    "estimated_auc_ci_low": "estimated_auc_ci_low",
    "estimated_auc_ci_high": "estimated_auc_ci_high",
    "estimate_unreliable": "estimate_unreliable",
    "score_psi": "score_psi",
    "predicted_positive_ratio": "predicted_positive_share",
}
_COUNT_FIELDS = ("n_pos", "n_neg", "n_unlabelled", "n_invalid")


def build_latest_day_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    if not snapshot.latest_day:
        return
    model = snapshot.key.model
    day_start = get_day_start(model, snapshot.latest_day).timestamp()
    yield Sample("latest_day_timestamp_seconds", build_model_labels(model.name), day_start)
    for version in snapshot.versions:
        for result in version.latest_results:
            labels = build_result_labels(result)
            yield Sample("latest_day_rows", labels, sum(result[name] for name in _COUNT_FIELDS))
            for name, field in _RESULT_FIELDS.items():
                yield Sample(name, labels, result[field])
    for traffic in snapshot.traffic:
        labels = build_model_labels(model.name, traffic.model_version)
        start = get_day_start(model, traffic.start_day).timestamp()
        yield Sample("version_row_ratio", labels, traffic.row_share)
        yield Sample("version_start_timestamp_seconds", labels, start)
        # A day without any row has no results, but the versions that last served must show it.
        if traffic.row_share and traffic.last_day < snapshot.latest_day:
            yield Sample("latest_day_rows", labels | build_segment_labels({}), 0)
    yield from _build_drift_samples(snapshot)


def _build_drift_samples(snapshot: ModelSnapshot) -> Iterator[Sample]:
    for row in snapshot.overall_drift:
        labels = build_result_labels(row)
        if row["kind"] == AlertKind.VOLUME:
            yield Sample("latest_day_expected_rows", labels, row["expected_row_count"])
            continue
        for index, item in enumerate(row["histogram"] or ()):
            bin_labels = labels | {"bin": str(index), "scores": item["bin"]}
            for period, field in (("day", "share"), ("baseline", "baseline_share")):
                yield Sample("score_bin_ratio", bin_labels | {"period": period}, item[field])
    model_labels = build_model_labels(snapshot.key.model.name)
    for segment, drift in snapshot.feature_drift:
        labels = model_labels | build_segment_labels(segment) | {"feature": drift.feature}
        yield Sample("feature_psi", labels, drift.psi)
        yield Sample("feature_null_ratio", labels, drift.null_share)
