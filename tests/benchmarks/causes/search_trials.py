"""Trials of the search on the flights log and on synthetic rows, in memory."""

import time
from collections import Counter

import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.causes.slice_analysis import SliceAnalysis
from monitor.detection.causes.slice_rows import SliceRows, fit_bins
from monitor.pipeline.slice_alerts import WINDOW_LENGTHS, is_reportable, passes_screening
from monitor.stats.slices.confirmation import compare_aucs
from monitor.stats.slices.sums import BaselineSums
from rocwatch import find_degraded_slices
from tests.benchmarks.causes import planting
from tests.benchmarks.causes.planting import BASELINE_DAYS
from tests.benchmarks.flights_model import FEATURES
from tests.benchmarks.trials import Measurement

MIN_DROP, MIN_JACCARD_INDEX = 0.03, 0.7
_OPTIONS = ModelOptions(name="flights", features=FEATURES)


def measure_planted_slices(random, size, data):
    counts = Counter()
    for window, baseline, mask in _draw_drops(random, size, data, is_uniform=False):
        slices = find_degraded_slices(window, baseline, FEATURES)
        counts[_grade_slice(window, mask, slices["conditions"].to_list())] += 1
    name = f"% of {size} planted slices"
    yield Measurement(f"{name} that are not the top slice", 100 - 100 * counts["hit"] / size, 10)
    yield Measurement(f"{name} for which another is named", 100 * counts["wrong"] / size)


def measure_uniform_drops(random, size, data):
    counts = Counter()
    for window, baseline, _ in _draw_drops(random, size, data, is_uniform=True):
        for name, columns in (("with times", []), ("without times", ["ts"])):
            tables = window.drop(columns), baseline.drop(columns)
            counts[name] += not find_degraded_slices(*tables, FEATURES).is_empty()
    for name, count in counts.items():
        yield Measurement(f"% of {size} uniform drops with a slice, {name}", 100 * count / size, 10)


def measure_purged_baselines(random, size, data):
    size, counts = size // 2, Counter()
    for is_uniform in (False, True):
        for window, baseline, mask in _draw_drops(random, size, data, is_uniform, 1):
            sums = _compute_sums(_convert_rows(baseline))
            slices = SliceAnalysis.from_rows(_convert_rows(window), sums, _OPTIONS).slices
            counts[is_uniform, _grade_slice(window, mask, _list_conditions(slices))] += 1
    yield Measurement(f"% of {size} single conditions found", 100 * counts[False, "hit"] / size)
    named_share = 1 - counts[True, "none"] / size
    yield Measurement(f"% of {size} uniform drops with a slice", 100 * named_share, 10)


def measure_warnings(random, size, data):
    days, day_count = planting.load_days(data), max(WINDOW_LENGTHS)
    rows = pl.concat(days)

    def draw_random_days():
        return planting.draw_periods(random, days, day_count)

    def draw_independent_rows():
        return [
            rows.sample(len(period), seed=int(random.integers(2**31))).with_columns(
                period["day"].shuffle(seed=0)
            )
            for period in draw_random_days()
        ]

    def draw_consecutive_days():
        start = random.integers(len(days) - BASELINE_DAYS - day_count)
        first = random.integers(start + BASELINE_DAYS, len(days) - day_count + 1)
        return pl.concat(days[first:][:day_count]), pl.concat(days[start:][:BASELINE_DAYS])

    for name, draw_periods, limit in (
        ("rows in random order", draw_independent_rows, 1),
        ("days in random order", draw_random_days, 2),
        ("days in calendar order", draw_consecutive_days, None),
    ):
        count = sum(bool(_find_warnings(*draw_periods())) for _ in range(size))
        yield Measurement(f"% of {size} daily tests that warn, {name}", 100 * count / size, limit)


def measure_small_slices(random, size, data):
    days = planting.load_days(data)
    for low, high in ((0.01, 0.02), (0.02, 0.04)):
        hit_count = 0
        for _ in range(size // 3):
            window, baseline = planting.draw_periods(random, days, max(WINDOW_LENGTHS))
            mask = window.select(planting.draw_slice(random, window, low, high)).to_series()
            window = planting.shuffle_rows(random, window, mask.to_numpy())
            named = _list_conditions(_find_warnings(window, baseline))
            hit_count += any(_grade_slice(window, mask.to_numpy(), [c]) == "hit" for c in named)
        name = f"% of {size // 3} slices of {low:.0%} to {high:.0%} of the rows that are named"
        yield Measurement(name, 100 * hit_count / (size // 3))


def measure_speed(random, size, data):
    def generate_rows(row_count, is_broken):
        columns = {f"x{index}": random.normal(size=row_count) for index in range(15)}
        for index in range(5):
            columns[f"c{index}"] = random.integers(5 * 3**index, size=row_count).astype(str)
        labels = random.random(row_count) < 0.2
        is_member = is_broken & (columns["x3"] > 0) & (columns["c0"] == "2")
        scores = 2 * labels * ~is_member + random.normal(size=row_count)
        days = random.integers(20_000, 20_014, row_count).astype("datetime64[D]")
        return pl.DataFrame({**columns, "ts": days, "label": labels, "score": scores})

    window, baseline = generate_rows(10**6, True), generate_rows(10**6, False)
    features = window.drop("ts", "label", "score").columns
    start_time = time.process_time()
    slices = find_degraded_slices(window, baseline, features)
    seconds = time.process_time() - start_time
    assert {condition["column"] for condition in slices["conditions"][0]} == {"x3", "c0"}
    yield Measurement("CPU seconds for 20 features, on 1,000,000 rows a side", seconds, 5)


def _draw_drops(random, size, data, is_uniform, max_condition_count=2):
    """Yield `size` windows whose AUC is MIN_DROP below the baseline's, and the shuffled rows."""
    days = planting.load_days(data)
    while size:
        window, baseline = planting.draw_periods(random, days)
        if is_uniform:
            mask = random.random(len(window)) < random.uniform(0.05, 0.3)
        else:
            predicate = planting.draw_slice(random, window, max_count=max_condition_count)
            mask = window.select(predicate).to_series().to_numpy()
        window = planting.shuffle_rows(random, window, mask)
        samples = (_convert_rows(rows).build_sample() for rows in (window, baseline))
        if compare_aucs(*samples).drop >= MIN_DROP:
            size -= 1
            yield window, baseline, mask


def _grade_slice(window, mask, conditions):
    if not conditions:
        return "none"
    overlap = planting.compute_jaccard_index(planting.match_conditions(window, conditions[0]), mask)
    return "hit" if overlap >= MIN_JACCARD_INDEX else "wrong"


def _list_conditions(slices):
    return [[condition.to_json() for condition in item.conditions] for item in slices]


def _convert_rows(rows):
    rows = rows.with_columns(pl.col(pl.Float32).cast(pl.Float64))
    return SliceRows(rows.select("day", "label", "score", weight=1.0), rows.select(FEATURES))


def _compute_sums(baseline):
    bins = fit_bins(baseline, _OPTIONS, None)
    return BaselineSums.from_sample(baseline.build_sample(bins), bins)


def _find_warnings(rows, baseline):
    """Return the slices that one day's tests report, with the last days of `rows` as windows."""
    baseline, days, slices = _convert_rows(baseline), rows["day"].unique().sort(), []
    sums = _compute_sums(baseline)
    for length in WINDOW_LENGTHS:
        window = _convert_rows(rows.filter(pl.col("day") >= days[-length]))
        if passes_screening(window, sums, _OPTIONS):
            slices += SliceAnalysis.from_rows(window, baseline, _OPTIONS).slices
    return [item for item in slices if is_reportable(item, _OPTIONS)]
