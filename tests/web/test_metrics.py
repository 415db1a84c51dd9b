"""Challengers, classes, weights and real logs, from the settings file to the page."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from monitor.detection.diagnostics import CurveDiagnostic
from tests.support.project import generate_predictions
from tests.support.shared import get_shared_file
from tests.web.page_client import MODEL_PATH, build_segment_path, extract_urls


def configure_source_table(project, rows, **model):
    project.source.load("other", rows)
    project.update_settings(source={"url": project.source.url, "table": "other"}, **model)


def load_real_log(name, last_day):
    rows = pl.read_parquet(get_shared_file(f"data/{name}.parquet"))
    rows = rows.filter(pl.col("ts").dt.date() <= last_day)
    return rows.with_columns(pl.col("ts").dt.strftime("%F %T"), pl.col(pl.Float32).cast(float))


def test_flights_page_compares_champion_and_challenger(project, client):
    rows = load_real_log("flights", date(2013, 3, 10))
    baseline = {"start": "2013-02-01", "end": "2013-02-28"}
    columns = {"challengers": ["score_b"]}
    configure_source_table(project, rows, baseline=baseline, columns=columns, segments=["origin"])
    client.run_after_day(0)
    day_rows = rows.filter(pl.col("ts").str.starts_with("2013-03-10"))
    champion, challenger = (
        roc_auc_score(day_rows["label"], day_rows[name]) for name in ("score", "score_b")
    )
    # Years of empty days follow the log's last day.
    view, text = client.get_json(build_segment_path()), client.get_text(build_segment_path())
    comparison = view["result"]["challengers"]["score_b"]
    assert (view["day"], comparison["difference"]) == (
        "2013-03-10",
        pytest.approx(champion - challenger),
    )
    assert f"score_b on {len(day_rows):,} shared rows AUC {challenger:.3f}" in text
    assert f"Paired DeLong p {comparison['p_value']:#.2g}" in text
    plot = client.get_html(build_segment_path()).partition("Champion and challengers")[2]
    assert plot.partition("</figure>")[0].count("<path") == 3


def test_every_status_of_a_sparse_log_renders(project, client):
    baseline = {"start": "2016-04-03", "end": "2016-04-30"}
    configure_source_table(
        project, load_real_log("sports538", date(2016, 11, 30)), baseline=baseline
    )
    project.update_settings(segments=["league"], threshold=0.5)
    assert project.run_cli("evaluate", "--from", "2016-10-01", "--to", "2016-11-30").status == 0
    results = project.run_cli("results", "--from", "2016-10-01", "--format", "json").json
    min_class_count = project.settings.models[0].alerts.min_class_count
    distinct_results = {
        (result["status"], result["auc"], min(result["n_pos"], 2), min(result["n_neg"], 2)): result
        for result in results
    }
    assert {key[0] for key in distinct_results} == {
        "tested",
        "too_little_data",
        "no_baseline",
        "no_data",
    }
    for result in distinct_results.values():
        path = build_segment_path(result["day"], **result["segment"])
        is_small = 0 < min(result["n_pos"], result["n_neg"]) < min_class_count
        assert client.get_json(path)["result"] == result | ({"p_value": None} if is_small else {})
        assert not {"None", "nan", "inf"} & set(client.get_text(path).split())


def test_class_average_page_links_to_each_class(project, client):
    random, names = np.random.default_rng(1), np.array(["cat", "dog", "<fox>"])
    labels, days = random.integers(0, 3, 4800), np.repeat(np.arange(-14, 2), 300)
    labels[days == 1] %= 2
    scores = random.normal(size=(4800, 3)) + 2 * np.eye(3)[labels]
    times = [f"{project.get_day(day_index)} 12:00:00" for day_index in days.tolist()]
    rows = {"ts": times, "label": names[labels], **{f"p{n}": scores[:, n] for n in range(3)}}
    classes = {str(name): f"p{n}" for n, name in enumerate(names)}
    configure_source_table(project, rows, columns={"classes": classes}, segments=[])
    client.run_after_day(1)
    aucs = [roc_auc_score(labels[days == 0] == n, scores[days == 0, n]) for n in range(3)]
    text = client.get_text(build_segment_path(project.get_day(0)))
    assert f"Macro AUC {np.mean(aucs):.3f} the mean of 3 classes" in text
    assert "Labelled rows 300" in text
    assert f"overall (class <fox>) No alerts No alerts {aucs[2]:.3f}" in text
    assert "300 labelled" in client.get_text(MODEL_PATH)
    absent_class_path = build_segment_path(project.get_day(1), "<fox>")
    assert absent_class_path in extract_urls(client.get_html(build_segment_path()))
    client.crawl_pages(build_segment_path(), max_pages=15)
    assert "Too little data" in client.get_text(absent_class_path)


def configure_multiclass_log(project, relabel):
    """Days -14 to 2. Class 0 has random scores on day 0. `relabel` maps the labels of day 2."""
    random, days = np.random.default_rng(1), np.repeat(np.arange(-14, 3), 300)
    labels = random.integers(0, 3, len(days))
    labels[days == 2] = relabel(labels[days == 2])
    scores = random.normal(size=(len(days), 3)) + 2 * np.eye(3)[labels]
    scores[days == 0, 0] = random.normal(size=300)
    times = [f"{project.get_day(day_index)} 12:00:00" for day_index in days.tolist()]
    rows = {"ts": times, "label": labels, **{f"p{n}": scores[:, n] for n in range(3)}}
    configure_source_table(
        project, rows, columns={"classes": {n: f"p{n}" for n in range(3)}}, segments=[]
    )


def test_class_plot_renders_when_an_alerting_class_has_no_rows(project, client):
    configure_multiclass_log(project, lambda labels: np.maximum(labels, 1))
    client.run_after_day(2)
    worst = client.get_json(build_segment_path())["classes"][0]
    assert (worst["class"], worst["alert"], worst["auc"]) == ("0", "critical", None)
    assert "Each class against the rest" in client.get_text(build_segment_path())


def test_single_class_day_has_a_class_average_row(project, client):
    configure_multiclass_log(project, np.zeros_like)
    client.run_after_day(2)
    assert client.get_text(MODEL_PATH).count("300 labelled") == 1


def test_model_changed_to_binary_renders_as_binary(project, client):
    configure_multiclass_log(project, lambda labels: labels)
    client.run_after_day(2)
    project.update_settings(columns={"score": "p1"})
    client.run_after_day(2)
    text = client.get_text(build_segment_path())
    assert "Macro AUC" not in text and "Operating points" in text


def test_day_without_positives_shows_false_positives(project, client):
    project.update_settings(threshold=0.5)
    project.append_baseline()
    project.append_days([0], share=0)
    client.run_after_day(0)
    text, result = client.get_text(build_segment_path()), project.get_result(0)
    assert f"False positives {result['at_threshold']['fp']:.0f}" in text
    assert f"Brier score {result['calibration']['brier']:.3f}" in text


def test_partial_challenger_is_compared_on_shared_rows(project, client):
    rows = pl.concat(generate_predictions(project.get_day(n), day_number=n) for n in range(-14, 1))
    rows = rows.with_columns(same=pl.when(pl.col("score") < 0.5).then("score"))
    configure_source_table(project, rows, columns={"challengers": ["same"]})
    client.run_after_day(0)
    auc = project.get_result(0)["challengers"]["same"]["auc"]
    text = client.get_text(build_segment_path())
    assert f"AUC {auc:.3f} Champion's AUC on these rows {auc:.3f}" in text
    assert "the champion's curve has all 400" in text


def test_weights_rounding_and_logit_scores_are_explained(project, client):
    rows = pl.concat(generate_predictions(project.get_day(n), day_number=n) for n in range(-14, 1))
    rows = rows.with_columns(score=100 + 10 * pl.col("score"), w=10.5 - 9 * pl.col("label"))
    configure_source_table(project, rows, columns={"weight": "w"}, threshold=105, fpr_targets=[])
    project.update_settings(source=project.model["source"] | {"round_scores": 0})
    client.run_after_day(0)
    text, result = client.get_text(build_segment_path()), project.get_result(0)
    assert "Calibration not applicable" in text
    assert "The counts are sums of weights" in text
    assert f"by at most {result['auc_error_bound']:.2g}" in text
    assert CurveDiagnostic.COARSE_ROUNDING.description in text


@pytest.mark.parametrize(
    ("score", "diagnostic"),
    [
        (1 - pl.col("score"), CurveDiagnostic.INVERTED),
        (pl.lit(0.5), CurveDiagnostic.COLLAPSED),
        (pl.col("label") * 1.0, CurveDiagnostic.PERFECT),
    ],
)
def test_curve_diagnostic_is_described_once(project, client, score, diagnostic):
    project.update_settings(threshold=2)
    project.append_baseline()
    project.append_days([0, 1], lambda rows: rows.with_columns(score=score))
    client.run_after_day(1)
    assert client.get_text(build_segment_path()).count(diagnostic.description) == 1
    assert client.get_json(build_segment_path())["readings"]
