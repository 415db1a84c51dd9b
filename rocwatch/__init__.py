"""ROC metrics, significance tests and alerts for a table of predictions.

The functions take a polars, pandas or Arrow table and return a polars DataFrame. They run the
daemon's code, and need no settings file or store.
"""

from monitor.api.alerts import detect_alerts
from monitor.api.drift import compute_drift
from monitor.api.estimates import estimate_auc
from monitor.api.metrics import (
    compare_models,
    compare_to_baseline,
    compute_metrics,
    compute_roc_curve,
)
from monitor.api.options import Options
from monitor.api.slices import find_degraded_slices

__all__ = [
    "Options",
    "compare_models",
    "compare_to_baseline",
    "compute_drift",
    "compute_metrics",
    "compute_roc_curve",
    "detect_alerts",
    "estimate_auc",
    "find_degraded_slices",
]
