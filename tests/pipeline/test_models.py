"""Classes, challengers, weights and entities, from the settings to the stored results."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score


def load_source(project, generate_rows, days):
    """Make `generate_rows(random, day)` for `days` the source, and return the last day's rows."""
    frames = [
        pl.DataFrame(generate_rows(np.random.default_rng(day + 100), day)).with_columns(
            ts=pl.lit(str(project.get_day(day)))
        )
        for day in days
    ]
    project.source.load("wide", pl.concat(frames))
    project.update_settings(source={"url": project.source.url, "table": "wide"}, segments=[])
    return frames[-1]


def test_each_class_has_its_own_test_and_alert(project):
    project.disable_drift()

    def generate_rows(random, day):
        label = random.choice(2 if day == 1 else 3, 900)
        scores = random.normal(np.eye(3)[label] * [2, 0 if day == 0 else 2, 2])
        return {
            "label": np.array(["cat", "dog", "fox"])[label],
            **dict(zip("cdf", scores.T, strict=True)),
        }

    load_source(project, generate_rows, range(-14, 2))
    project.update_settings(columns={"classes": {"cat": "c", "dog": "d", "fox": "f"}})
    project.run_after_day(1)
    assert {(alert.class_name, alert.severity) for alert in project.list_alerts()} == {
        ("dog", "critical")
    }
    assert [
        (result["class"], result["status"], result["auc"] is None)
        for result in project.list_results(1, 1)
    ] == [
        (None, "too_little_data", True),
        ("cat", "tested", False),
        ("dog", "tested", False),
        ("fox", "too_little_data", True),
    ]
    averages, *classes = project.list_results(0, 0)
    assert averages["auc"] == pytest.approx(np.mean([row["auc"] for row in classes]))
    assert averages["status"] == "tested" and averages["auc_one_vs_one"] > 0.7
    assert {
        sum(result[f"n_{name}"] for name in ("pos", "neg", "unlabelled", "invalid"))
        for result in (averages, *classes)
    } == {900}
    assert project.run_cli("curve", "--day", project.get_day(0), "--class", "dog").status == 0
    assert "cat, dog, fox" in project.run_cli("curve", "--day", project.get_day(0)).err


def test_a_blend_weights_the_models_by_their_baseline_tpr(project):
    def generate_rows(random, _):
        label = random.integers(0, 2, 800)
        return {
            "label": label,
            "score": random.normal(label * 2),
            "rival": random.normal(label * 1.0),
        }

    rows = load_source(project, generate_rows, range(-14, 1))
    project.update_settings(columns={"challengers": ["rival"]}, blend_at_fpr=0.1)
    project.run_after_day(0)
    baseline = project.list_baselines()[0]
    weights = baseline["tpr_at_fpr"]["0.1"], baseline["challengers"]["rival"]["tpr_at_fpr"]["0.1"]
    challengers = project.get_result(0)["challengers"]
    blend = weights[0] * rows["score"] + weights[1] * rows["rival"]
    assert challengers["blend"]["auc"] == pytest.approx(roc_auc_score(rows["label"], blend))
    rival = challengers["rival"]
    assert rival["statistic"] > 3 and rival["tpr_gain"]["0.1"] < 0 < rival["difference_ci_low"]
    assert (
        project.run_cli("curve", "--day", project.get_day(0), "--challenger", "rival").status == 0
    )


def test_weights_and_entities_reach_the_results(project):
    def generate_rows(random, _):
        label = random.integers(0, 2, 100)
        rows = {
            "label": label,
            "score": random.normal(label),
            "w": random.integers(1, 9, 100),
            "user": np.arange(100),
        }
        return {name: np.repeat(values, 9) for name, values in rows.items()}

    rows = load_source(project, generate_rows, range(-14, 1))
    project.update_settings(columns={"weight": "w"})
    project.run_after_day(0)
    by_row = project.get_result(0)
    project.update_settings(columns={"weight": "w", "entity": "user"})
    project.run_after_day(0)
    by_user = project.get_result(0)
    expected = roc_auc_score(rows["label"], rows["score"], sample_weight=rows["w"])
    assert by_row["auc"] == by_user["auc"] == pytest.approx(expected, abs=1e-13)
    assert by_user["auc_variance"] == pytest.approx(9 * by_row["auc_variance"], rel=0.02)


def test_perfect_separation_raises_no_alert_until_the_scores_invert(project):
    def generate_rows(_, day):
        label = np.tile([0, 1], 50)
        return {"label": label, "score": label * (1.0 if day < 2 else -1.0)}

    load_source(project, generate_rows, range(-14, 3))
    assert project.run_after_day(1) == []
    assert [project.get_result(1)[name] for name in ("auc", "auc_variance", "p_value")] == [
        1,
        0,
        None,
    ]
    project.run_after_day(2)
    assert [project.get_result(2)[name] for name in ("auc", "p_value", "severity")] == [
        0,
        0,
        "critical",
    ]


def test_rounding_reports_its_error_bound_and_a_diagnostic_when_too_coarse(project):
    project.append_days(range(-14, 1))
    project.run_after_day(0)
    exact = project.get_result(0)
    for decimals, diagnostics in [(3, []), (1, ["coarse_rounding"])]:
        project.update_settings(source=project.model["source"] | {"round_scores": decimals})
        project.run_after_day(0)
        rounded = project.get_result(0)
        assert 0 < abs(rounded["auc"] - exact["auc"]) <= rounded["auc_error_bound"]
        assert rounded["readings"] == diagnostics
