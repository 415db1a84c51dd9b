"""The expected contents of the panels, derived from the command line's output."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

from monitor.config.loader import load_settings
from monitor.segments import format_segment_label
from monitor.store.curves import get_baseline_curves, get_day_curves
from monitor.store.database import Store

SEVERITY_RANKS = {"none": 0, "warning": 1, "critical": 2}
OUTCOME_FIELDS = {
    "positive": "n_pos",
    "negative": "n_neg",
    "unlabelled": "n_unlabelled",
    "invalid": "n_invalid",
}


def list_all_results(stack):
    return stack.get_cli_json("results", "--from", "2000-01-01")


def list_latest_results(stack):
    """Return the results of each model's latest day that is not waiting for labels."""
    overall = [
        row for row in list_all_results(stack) if not row["segment"] and row["class"] is None
    ]
    days = {row["model"]: row["day"] for row in overall if row["status"] != "waiting_for_labels"}
    return [result for result in list_all_results(stack) if result["day"] == days[result["model"]]]


def build_gauge_labels(row):
    return {"segment": format_segment_label(row["segment"]), "class": row["class"] or ""}


def format_display_name(row):
    return format_segment_label(row["segment"]) + (
        f" (class {row['class']})" if row["class"] else ""
    )


def convert_day_to_epoch_ms(day):
    return 1000 * datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()


def compute_auc_change(result):
    return result["auc"] - result["baseline_auc"]


def compute_label_coverage(result):
    labelled = result["n_pos"] + result["n_neg"]
    return labelled / (labelled + result["n_unlabelled"])


def build_segment_row(result):
    return {
        "status": result["status"],
        "Severity": SEVERITY_RANKS[result["severity"]],
        "AUC": result["auc"],
        "Baseline": result["baseline_auc"],
        "Change": compute_auc_change(result),
        "p-value": result["p_value"],
        "Adjusted": result["p_adjusted"],
        "Positives": result["n_pos"],
        "Negatives": result["n_neg"],
    }


def build_estimate_values(result):
    """Return the AUC panel's dashed series. A labelled day gives the point where they start."""
    prefix = "estimated_" if result["status"] == "waiting_for_labels" else ""
    fields = {"estimate": "auc", "estimate low": "auc_ci_low", "estimate high": "auc_ci_high"}
    values = {name: result[prefix + field] for name, field in fields.items()}
    if result["estimate_unreliable"]:
        values["unreliable estimate"] = result["estimated_auc"]
    return values


def build_trend_values(result):
    """Return the values that Model and History both plot, by panel title and series name."""

    def pair_with_baseline(field, name="{}", keys=None):
        return {
            prefix + name.format(key): value
            for prefix, field_prefix in (("", ""), ("baseline ", "baseline_"))
            for key, value in (result[field_prefix + field] or {}).items()
            if not keys or key in keys
        }

    imbalance_metrics = {
        "partial AUC": "partial_auc",
        "average precision": "average_precision",
        "share of positives": "positive_share",
    }
    p_values = {"DeLong": result["p_value"], "adjusted": result["p_adjusted"]}
    panels = {
        "AUC": {
            "AUC": result["auc"],
            "95% low": result["auc_ci_low"],
            "95% high": result["auc_ci_high"],
            "baseline": result["baseline_auc"],
        },
        "TPR at each FPR": pair_with_baseline("tpr_at_fpr", "FPR {}"),
        "p-values": {
            name: max(p_value, 1e-12) for name, p_value in p_values.items() if p_value is not None
        },
        "Rows": {outcome: result[field] for outcome, field in OUTCOME_FIELDS.items()},
        "Label coverage": {"day": compute_label_coverage(result), "baseline": 1},
        "At the threshold": pair_with_baseline("at_threshold", keys=("tpr", "fpr", "precision")),
        "Threshold for each FPR": pair_with_baseline("threshold_at_fpr", "FPR {}"),
        "Rare positives": {name: result[field] for name, field in imbalance_metrics.items()}
        | {
            f"baseline {name}": result[f"baseline_{field}"]
            for name, field in imbalance_metrics.items()
        },
        "Calibration": pair_with_baseline("calibration"),
    }
    if result["status"] == "waiting_for_labels":
        panels = {title: panels[title] for title in ("Rows", "Label coverage")}
        panels["AUC"] = {"baseline": result["baseline_auc"]}
    return {
        title: {name: value for name, value in values.items() if value is not None}
        for title, values in panels.items()
    }


@dataclass(frozen=True)
class SelectedSeries:
    """The model, segment and class that a dashboard's variables select."""

    stack: object
    model: str
    segment: dict
    class_name: str | None

    def _filter_rows(self, rows):
        identity = self.model, self.segment, self.class_name
        return [row for row in rows if (row["model"], row["segment"], row["class"]) == identity]

    @cached_property
    def history(self):
        return self._filter_rows(list_all_results(self.stack))

    @cached_property
    def result(self):
        (result,) = self._filter_rows(list_latest_results(self.stack))
        return result

    @property
    def model_results(self):
        return [
            result for result in list_latest_results(self.stack) if result["model"] == self.model
        ]

    def get_latest_estimate(self, result):
        """Return the estimated AUC of the series of `result` on its last day."""
        rows = [
            row for row in list_all_results(self.stack) if row["series_id"] == result["series_id"]
        ]
        return rows[-1]["estimated_auc"]

    @property
    def model_alerts(self):
        return self.stack.get_cli_json("alerts", "--all", "--model", self.model)

    @property
    def series_alerts(self):
        return self._filter_rows(self.model_alerts)

    def load_curves(self, day=None):
        """Return the stored curves, by their name in the panels."""
        series_id, day = (
            int(self.result["series_id"]),
            date.fromisoformat(day or self.result["day"]),
        )
        with Store(load_settings(self.stack.config).store) as store, store.read() as connection:
            day_curves = get_day_curves(connection, self.model, day, series_id)
            baseline_curves = get_baseline_curves(
                connection, self.model, self.result["baseline_version"], series_id
            )
        challengers = {
            f"challenger {name}": curve for name, curve in day_curves.challengers.items()
        }
        return {"day": day_curves.champion, "baseline": baseline_curves.champion, **challengers}
