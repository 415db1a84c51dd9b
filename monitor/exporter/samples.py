"""A gauge's sample, and the labels that identify its model, version and segment."""

import re
from typing import NamedTuple

from monitor.segments import Segment, format_dimension_label, format_segment_label
from monitor.store.results import Result

Labels = dict[str, str]

# Prometheus drops an empty label, so the NULL version needs a spelling.
NULL_VERSION_LABEL = "%NULL"
_RESERVED_VERSION = re.compile("%+NULL")


class Sample(NamedTuple):
    # Without the `rocwatch_` prefix.
    name: str
    labels: Labels
    # None is undefined, and is not exported.
    value: float | None


def build_model_labels(model: str, model_version: str | None = None) -> Labels:
    if model_version is None:
        return {"model": model}
    if _RESERVED_VERSION.fullmatch(model_version):
        model_version = f"%{model_version}"
    return {"model": model, "model_version": model_version or NULL_VERSION_LABEL}


def build_segment_labels(segment: Segment, class_name: str | None = None) -> Labels:
    labels = {
        "dimension": format_dimension_label(segment),
        "segment": format_segment_label(segment),
    }
    return labels if class_name is None else labels | {"class": class_name}


def build_result_labels(result: Result) -> Labels:
    model_labels = build_model_labels(result["model"], result["model_version"])
    return model_labels | build_segment_labels(result["segment"], result["class"])
