"""The LightGBM model that scored the log flights_features."""

import json
from functools import cache

import polars as pl

FEATURES = (
    "dep_delay", "hour", "distance", "sched_minutes", "temp", "wind_speed",
    "visib", "precip", "seats", "origin", "carrier", "dest",
)  # fmt: skip


def predict_scores(rows, data):
    """Return the scores of `rows`. `data` is the directory that holds the model."""
    booster, categories = _load_model(data)
    codes = (
        pl.col(name).cast(pl.Enum(values), strict=False).to_physical()
        for name, values in categories.items()
    )
    inputs = rows.with_columns(codes).select(FEATURES).cast(pl.Float64).to_numpy()
    return booster.predict(inputs, num_threads=1)


@cache
def _load_model(data):
    import lightgbm

    categories = json.loads((data / "flights_features_categories.json").read_text())
    return lightgbm.Booster(model_file=data / "flights_features_model.txt"), categories
