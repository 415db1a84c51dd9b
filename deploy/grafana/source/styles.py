"""Field styles: lists of the properties that a Grafana field override sets."""

from collections.abc import Mapping

from grafana_foundation_sdk.builders.dashboard import ThresholdsConfig
from grafana_foundation_sdk.models.dashboard import (
    DynamicConfigValue,
    Threshold,
    ThresholdsMode,
    ValueMap,
    ValueMappingResult,
)

Style = list[DynamicConfigValue]
# The text and color that replace each value.
ValueLabels = Mapping[int, tuple[str, str]]

SEVERITY_LABELS: ValueLabels = {
    0: ("ok", "green"),
    1: ("warning", "orange"),
    2: ("critical", "red"),
}
UP_LABELS: ValueLabels = {0: ("down", "red"), 1: ("up", "green")}


def build_style(**properties: object) -> Style:
    return [DynamicConfigValue(name, value) for name, value in properties.items()]


def build_custom_style(**properties: object) -> Style:
    """Return `properties` under the `custom.` prefix, which is specific to a panel type."""
    return build_style(**{f"custom.{name}": value for name, value in properties.items()})


def build_color_style(color: str) -> Style:
    return build_style(color={"mode": "fixed", "fixedColor": color})


def build_label_style(labels: ValueLabels) -> Style:
    """Return the style of a table column that shows `labels` on a colored background."""
    background = build_custom_style(cellOptions={"type": "color-background"})
    return build_style(unit="none", mappings=[build_value_map(labels)]) + background


def build_link_style(title: str, url: str) -> Style:
    return build_style(links=[{"title": title, "url": url}])


def build_thresholds(base_color: str, *steps: tuple[float, str]) -> ThresholdsConfig:
    """Each of `steps` is a value and the color that applies from that value up."""
    thresholds = [Threshold(None, base_color), *(Threshold(value, color) for value, color in steps)]
    return ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(thresholds)


def build_value_map(labels: ValueLabels) -> ValueMap:
    return ValueMap({str(value): ValueMappingResult(*label) for value, label in labels.items()})


DASHED_LINE = build_custom_style(lineStyle={"fill": "dash", "dash": [10, 10]})
NO_POINTS = build_custom_style(showPoints="never")
RATIO = build_style(unit="none", decimals=3)
SHARE = build_style(unit="percentunit", decimals=1)
P_VALUE = build_style(unit="sci", decimals=1)
COUNT = build_style(unit="locale", decimals=0)
SEVERITY = build_label_style(SEVERITY_LABELS)
# Midnight in the model's time zone need not be midnight in the browser's, so the hour is shown.
DAY_START_UNIT = "time:YYYY-MM-DD HH:mm"

_INTERVAL_BOUND = build_color_style("blue") + build_custom_style(lineWidth=0) + NO_POINTS
_ESTIMATE_BOUND = _INTERVAL_BOUND + build_custom_style(
    hideFrom={"legend": True, "tooltip": False, "viz": False}
)
AUC_WITH_INTERVAL = {
    "AUC": build_color_style("blue"),
    "95% low": _INTERVAL_BOUND,
    "95% high": _INTERVAL_BOUND + build_custom_style(fillBelowTo="95% low", fillOpacity=15),
    "estimate": build_color_style("blue") + DASHED_LINE + NO_POINTS,
    "estimate low": _ESTIMATE_BOUND,
    "estimate high": _ESTIMATE_BOUND
    + build_custom_style(fillBelowTo="estimate low", fillOpacity=8),
    "unreliable estimate": build_color_style("orange")
    + build_custom_style(lineWidth=0, showPoints="always", pointSize=6),
}
OUTCOMES = {
    "positive": build_color_style("purple"),
    "negative": build_color_style("blue"),
    "unlabelled": build_color_style("gray"),
    "invalid": build_color_style("red"),
}
SEGMENT_COLUMNS = {
    "Severity": SEVERITY,
    **dict.fromkeys(["AUC", "Estimate", "Baseline", "Change"], RATIO),
    **dict.fromkeys(["p-value", "Adjusted"], P_VALUE),
    **dict.fromkeys(["Positives", "Negatives"], COUNT),
}
