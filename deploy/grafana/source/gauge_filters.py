"""PromQL on the Model dashboard's variables, and the choice of a model's main version."""

# Grafana's default escaping breaks an apostrophe, so values go unescaped into raw strings.
MODEL_MATCHER = "model=`${model:raw}`"
# The variable is empty for a model without versions, and then matches a missing label.
VERSION_MATCHER = f"{MODEL_MATCHER}, model_version=`${{version:raw}}`"
# A segment's label may hold a backtick, but no double quote or backslash.
SEGMENT_ONLY_MATCHER = 'segment="${segment:raw}"'
_SERIES_MATCHER = f"{SEGMENT_ONLY_MATCHER}, class=~`${{class:regex}}`"
SEGMENT_MATCHER = f"{VERSION_MATCHER}, {_SERIES_MATCHER}"
ANY_VERSION_MATCHER = f"{MODEL_MATCHER}, {_SERIES_MATCHER}"


def select_gauge(name: str, *by: str, matchers: str = SEGMENT_MATCHER) -> str:
    """Return PromQL for the gauge `name`, with the replicas' series merged."""
    return f"max by ({', '.join(by)}) (rocwatch_{name}{{{matchers}}})"


def set_label(expr: str, label: str, value: object) -> str:
    return f'label_replace({expr}, "{label}", "{value}", "", "")'


def select_serving_gauge(name: str, *by: str, matchers: str = ANY_VERSION_MATCHER) -> str:
    """Select the gauge of the selected version or, if it has stopped, the largest serving."""
    selected = f"rocwatch_version_row_ratio{{{VERSION_MATCHER}}} > 0"
    largest = f"topk(1, rocwatch_version_row_ratio{{{MODEL_MATCHER}}})"
    version = f"({selected} or on () {largest} or on () vector(1))"
    gauge = f"rocwatch_{name}{{{matchers}}} and on (model_version) {version}"
    return f"max by ({', '.join(by)}) ({gauge})"


def select_alert_severity(*by: str, matchers: str) -> str:
    """Return PromQL that is 2 for a critical alert and 1 for a warning."""
    critical = select_gauge("alert_firing", *by, matchers=f'{matchers}, severity="critical"')
    return f"2 * {critical} or {select_gauge('alert_firing', *by, matchers=matchers)}"


def rank_labelled_versions(matchers: str) -> str:
    """Return PromQL that orders versions by their latest labelled day, and then by its rows."""
    by = "model", "model_version"
    day = select_gauge("evaluated_day_timestamp_seconds", *by, matchers=matchers)
    overall = f'{matchers}, segment="overall", class=""'
    rows = select_gauge("rows", *by, "outcome", matchers=overall)
    return f"({day} + sum by ({', '.join(by)}) ({rows}) / 1e6)"
