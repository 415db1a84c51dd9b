"""What the names of columns and labels usually mean."""

import re
from typing import Literal

Role = Literal[
    "time", "label", "score", "entity", "weight", "segment", "id", "prediction", "code", "version",
    "threshold", "label_time", "key", "output", "follow_up", "metadata", "quantity",
]  # fmt: skip

_PATTERN_WEIGHTS_BY_ROLE: dict[Role, dict[str, int]] = {
    "time": {
        r"^(ts|time|timestamp|datetime|event_(time|ts|timestamp))$": 4,
        r"\b(predict\w*|pred|scor\w*|infer\w*|serv(ed|ing))\b": 5,
        r"\b(event|request\w*|transaction|txn|decision|created?|logged)\b": 2,
        r"\b(ts|time|timestamp|datetime|at|epoch)\b": 2,
        r"\b(date|day|dt|ds|on)\b": 1,
        r"\b(label\w*|outcome|updated?|modified|resol\w*|review\w*|clos\w*|charge\w*|birth|dob"
        r"|signup|load\w*|ingest\w*|insert\w*|expir\w*|churn\w*|default\w*|id)\b": -6,
    },
    "label": {
        r"^(label|target|y|y_true|ground_truth)$": 4,
        r"\b(labels?|target|truth|true|actual|outcome|y|observed|gt)\b": 4,
        r"\b(class|result|status)\b": 1,
        r"\b(fraud\w*|churn\w*|default\w*|click\w*|conver\w*|spam|charge_?back|purchased|bad|late"
        r"|readmi\w*|cancel\w*|positive|won|toxic|abus\w*|recid\w*)\b": 3,
        r"\b(pred\w*|hat|decision|flagged|model|prior|prev\w*|source|type|reason)\b": -9,
    },
    "score": {
        r"^(score|probability|proba?|prediction|y_score|y_proba?|y_pred)$": 3,
        r"\b(score|proba?|probability|pred\w*|hat|propensity|logit|likelihood|pd|pctr)\b": 3,
        r"\b(p|risk|confidence|model|champion|prod\w*|output)\b": 1,
        r"\b(challenger|shadow|candidate|baseline|old|prev\w*|b|credit|fico|bureau|raw|0|neg\w*"
        r"|threshold|latency|id|version|at|time|ts|date)\b": -3,
    },
    "entity": {r"^(user|customer|account|client|patient|member|card|session|visitor)(_id)?$": 1},
    "id": {
        r"^(id|uuid|guid)$|^(pred\w*|inference|request|req|event|scor\w+|transaction|txn|tx|row"
        r"|record|impression|trace|decision|application)_?(id|uuid|guid|key)$": 2,
        r"\b(id|uuid|guid)$": 1,
        r"\b(user|customer|account|client|patient|member|card|session|visitor|merchant|device"
        r"|model|batch|run|version)\b": -3,
    },
    "prediction": {r"\b(pred\w*|hat|yhat|decision|declined?|approved?|blocked|flagged)\b": 1},
    "code": {r"\b(id|code|zip\w*|post\w*|mcc|store|branch|category|type|region)\b": 1},
    "version": {
        r"^(version|ver)$|\b(model|scorer|classifier|clf|ml|mlflow|predictor|scor(e|ing))"
        r" ?(version|ver|rev|revision|release|variant|tag|build|sha|hash|run)\b": 3,
        r"^model_?(id|name|key|uri)$": 2,
        r"^(model|release|variant|deployment|checkpoint|revision)(_id)?$": 1,
        r"\b(device|phone|car|vehicle|challenger|shadow|prev\w*|old)\b": -9,
    },
    "threshold": {
        r"^(threshold|cut_?off)$": 1,
        r"\b(threshold|thresh|thr|cut ?off|cut ?point)\b": 2,
        r"\b(applied|decision|decline|score|model|used)\b.*\b(thr\w*|cut\w*)\b": 1,
        r"\b(above|below|over|under|exceed\w*|is|amount|challenger|shadow|prev\w*|old)\b": -9,
    },
    "label_time": {
        r"\b(label\w*|outcome|target|truth)\b": 4,
        r"\b(charge\w* ?back\w*|cb|disput\w*|resol\w*|review\w*|report\w*|confirm\w*|fraud\w*"
        r"|default\w*|churn\w*|conver\w*|click\w*|cancel\w*|known|feedback|matur\w*)\b": 3,
        r"\b(updated?|modified|clos\w*|verif\w*|settle\w*|observed)\b": 1,
        r"\b(prior|prev\w*|last|due|deadline|expir\w*|days|hours|count|amount)\b": -9,
    },
    # Any row's or object's identifier, whereas "id" is a prediction's.
    "key": {r"\b(id|uuid|guid|key|hash|token|email|ip|idx)$|^(id|index|row_?num\w*|unnamed)\b": 1},
    "output": {
        r"\b(scores?|proba?|probability|pred|predict\w*|hat|yhat|logit|propensity|pctr|decision"
        r"|action|declined?|approved?|blocked|flagged|challenger|shadow|champion|threshold"
        r"|cut ?off)\b|^(p|pd|confidence)\b": 1,
        r"\b(credit|fico|bureau|prior|prev\w*|count|num|n)\b": -1,
    },
    "follow_up": {
        r"\b(charge_?back|cb|dispute\w*|refund\w*|review(er|ed)|resol\w*|label\w*|analyst)\b": 1,
        r"\b(prior|prev\w*|past|count|num|n|rate|\d+[dh])\b": -1,
    },
    "metadata": {
        r"^(\w+_)?(year|month|quarter|week|weekday|date)$|^(day|dow|dt|ds|day_of_\w+)$": 1,
        r"\b(split|fold|partition|batch|shard|filename|latency|host|hostname|pod|run|model)$": 1,
        r"^(latency|model|schema|pipeline|etl|ingest\w*)\b": 1,
        r"\b(per|last|count|num|n|device|phone|car|vehicle)\b": -1,
    },
    "quantity": {
        r"\b(amount|amt|price|value|income|balance|revenue|age|tenure|distance|bytes|size)\b": 1
    },
    "weight": {r"^(sampl(e|ing)_weight|ipw)$": 2, r"^(weight|w)$": 1},
    "segment": {
        r"\b(country|region|market|device|platform|os|channel|segment|tier|plan|product|language"
        r"|locale|category|type|state)\b": 1,
        r"\b(pred\w*|hat|decision|flagged|action|label\w*|outcome|threshold|version|weight|year"
        r"|month|week|weekday|day|hour|minute|date|split|fold|count|num|n|age)\b": -2,
    },
}

POSITIVE_LABELS = frozenset(
    {"1", "yes", "y", "t", "positive", "pos", "fraud", "fraudulent", "spam", "bad", "churn"}
    | {"churned", "default", "defaulted", "click", "clicked", "converted", "chargeback", "win"}
)
NEGATIVE_LABELS = frozenset(
    {"0", "-1", "no", "n", "f", "negative", "neg", "legit", "legitimate", "genuine", "ham", "good"}
    | {"ok", "normal", "benign", "retained", "repaid", "paid", "loss"}
)


def convert_to_snake_case(name: str) -> str:
    """Return `is_fraud` for both `isFraud` and `Is Fraud`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def rate_column_name(name: str, role: Role) -> int:
    """Return the summed weights of the role's patterns that `name` matches. Higher fits better."""
    snake_case = convert_to_snake_case(name)
    variants = snake_case, snake_case.replace("_", " ")
    return sum(
        weight
        for pattern, weight in _PATTERN_WEIGHTS_BY_ROLE[role].items()
        if any(re.search(pattern, variant) for variant in variants)
    )
