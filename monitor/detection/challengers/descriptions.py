"""The sentences that `compare` prints about the paired tests of `gate`."""

from collections.abc import Iterator, Sequence

from monitor.config.options import ModelOptions
from monitor.detection.challengers.gate import (
    Conclusion,
    GateOptions,
    PairedTest,
    compute_missing_share,
)
from monitor.detection.formatting import format_truncated_list
from monitor.segments import format_series_name

_MAX_LISTED_SEGMENTS = 3


def format_gain_interval(test: PairedTest) -> str | None:
    """Return the 95% interval of the challenger's AUC minus the champion's."""
    if test["difference_ci_low"] is None:
        return None
    return f"{-test['difference_ci_high']:+z.4f} to {-test['difference_ci_low']:+z.4f}"


def describe_challengers(tests: Sequence[PairedTest], options: ModelOptions) -> Iterator[str]:
    """Yield a paragraph per testable challenger that says which model is better, and where."""
    champion = options.columns.score
    for overall in _select_overall_tests(tests):
        if overall["p_value"] is None:
            continue
        sentences = [_describe_overall_test(overall, champion)]
        for conclusion in (Conclusion.WORSE, Conclusion.BETTER):
            segments = [
                test
                for test in tests
                if test["segment"]
                and (test["challenger"], test["conclusion"]) == (overall["challenger"], conclusion)
            ]
            if segments:
                sentences.append(
                    f"The challenger is significantly {conclusion} in {_list_segments(segments)}."
                )
        yield " ".join(sentences)


def list_warnings(tests: Sequence[PairedTest], options: ModelOptions) -> Iterator[str]:
    """Yield a sentence for each kind of row that the tests leave out, and for inverted scores."""
    overall_tests = _select_overall_tests(tests)
    first, champion = overall_tests[0], options.columns.score
    reasons = {
        "n_unlabelled": "no label",
        "n_invalid": f"an unknown label, an invalid weight or no number in {champion!r}",
        "n_duplicates": "a repeated id",
    }
    for name, reason in reasons.items():
        if first[name]:
            yield f"Rows with {reason} are left out: {first[name]:,}."
    for test in overall_tests:
        if test["n_missing"] and test["rows"]:
            yield f"{_describe_missing_scores(test)} Its tests use the other rows."
    if first["auc_ci_high"] is not None and first["auc_ci_high"] < 0.5:
        yield (
            f"{champion!r} has an AUC below 0.5. If the labels or the direction of the scores are "
            "reversed, so is the comparison: see --positive-label and --lower-is-positive."
        )


def describe_failures(tests: Sequence[PairedTest], gate: GateOptions) -> Iterator[str]:
    """Yield a sentence for each challenger that fails the gate."""
    for overall in _select_overall_tests(tests):
        name = overall["challenger"]
        if failed := [test for test in tests if test["challenger"] == name and test["fails_gate"]]:
            location = "overall" if overall["fails_gate"] else f"in {_list_segments(failed)}"
            yield (
                f"The gate fails: {name!r} is significantly worse, by more than "
                f"{gate.max_auc_loss:g} in AUC, {location}."
            )


def describe_errors(
    tests: Sequence[PairedTest], options: ModelOptions, gate: GateOptions
) -> Iterator[str]:
    """Yield the reasons for which a challenger cannot be tested, or cannot pass the gate."""
    has_gate, min_class_count = gate.max_auc_loss is not None, options.alerts.min_class_count
    for overall in _select_overall_tests(tests):
        name = overall["challenger"]
        unscored = [
            test
            for test in tests
            if test["challenger"] == name
            and not test["rows"]
            and test["n_missing"] >= 2 * min_class_count
        ]
        if overall["n_missing"] and not overall["rows"]:
            yield f"{name!r} cannot be tested: it has no numeric score in any labelled row."
        elif overall["p_value"] is None or (
            has_gate and overall["conclusion"] == Conclusion.TOO_LITTLE_DATA
        ):
            units = "entities" if options.columns.entity else "rows"
            yield (
                f"{name!r} cannot be tested: the rows with a label and both scores are "
                f"{overall['n_pos']:,} positives and {overall['n_neg']:,} negatives. A test needs "
                f"{min_class_count:,} {units} of each class (--min-class-count)"
                + (", with a weight above 0." if options.columns.weight else ".")
            )
        elif has_gate and compute_missing_share(overall) > gate.max_missing_share:
            yield (
                f"The gate cannot pass: {_describe_missing_scores(overall)} "
                f"--max-missing allows a share of {gate.max_missing_share:g}."
            )
        elif has_gate and unscored and gate.max_missing_share < 1:
            yield (
                f"The gate cannot pass: {name!r} has no score in any row of "
                f"{format_series_name(unscored[0]['segment'])}. --max-missing 1 allows that."
            )


def _select_overall_tests(tests: Sequence[PairedTest]) -> list[PairedTest]:
    return [test for test in tests if not test["segment"]]


def _describe_overall_test(test: PairedTest, champion: str) -> str:
    challenger = test["challenger"]
    subjects = {
        Conclusion.BETTER: f"The challenger {challenger!r} is better than {champion!r}",
        Conclusion.WORSE: f"The challenger {challenger!r} is worse than {champion!r}",
        Conclusion.NOT_SIGNIFICANT: f"The challenger {challenger!r} does not differ significantly "
        f"from {champion!r}",
        Conclusion.TOO_LITTLE_DATA: f"There are too few rows to test {challenger!r} against "
        f"{champion!r}",
    }
    details = f"95% interval {format_gain_interval(test)}"
    if (p_value := test["p_adjusted"]) is not None:
        details += ", p < 0.0001" if p_value < 1e-4 else f", p = {p_value:.2g}"
    return (
        f"{subjects[test['conclusion']]} overall: AUC {test['challenger_auc']:.4f} against "
        f"{test['auc']:.4f}, a gain of {-test['difference']:+z.4f} ({details})."
    )


def _describe_missing_scores(test: PairedTest) -> str:
    return (
        f"{test['challenger']!r} has no score in {test['n_missing']:,} of "
        f"{test['n_missing'] + test['rows']:,} labelled rows ({compute_missing_share(test):.1%})."
    )


def _list_segments(tests: Sequence[PairedTest]) -> str:
    """Name the segments with the largest differences, each with the challenger's gain."""
    ordered = sorted(tests, key=lambda test: -abs(test["difference"]))
    names = [
        f"{format_series_name(test['segment'])} ({-test['difference']:+z.4f})" for test in ordered
    ]
    return format_truncated_list(names, _MAX_LISTED_SEGMENTS)
